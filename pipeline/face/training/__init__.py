"""The training objectives of the coefficient regressor and of SAM3D."""
