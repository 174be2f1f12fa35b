"""The 3D face: its coefficients, the morphable model, the built-in head and the renderer."""
