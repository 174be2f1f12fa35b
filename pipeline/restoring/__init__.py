"""Restoring users' own images with a trained model: what both branches share."""
