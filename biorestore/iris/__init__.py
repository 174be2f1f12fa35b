"""One iris frame: segmentation, normalization, quality, matching and restoration."""
