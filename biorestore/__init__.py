"""The library: images, irises and faces. It needs no PyTorch, and nothing else of this project."""
