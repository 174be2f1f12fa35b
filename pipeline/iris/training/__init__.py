"""The training objectives of StyleGAN2 and Gformer, and Gformer's examples."""
