"""Networks, losses and the 3D face. Tensors in, tensors out."""
