"""The face branch: SAM3D and its rendered 3D prior."""
