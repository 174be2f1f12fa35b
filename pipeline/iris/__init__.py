"""The iris branch: Gformer and its StyleGAN2 prior."""
