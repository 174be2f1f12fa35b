"""Decoding users' image files, resizing, and writing restored images with their record."""
