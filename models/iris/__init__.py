"""Gformer, its StyleGAN2 prior, and their losses."""
