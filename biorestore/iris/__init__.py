"""Iris segmentation, normalization, quality, matching and restoration, for one frame at a time."""
