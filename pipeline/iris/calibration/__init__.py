"""Calibration on validation people: the match threshold and the quality limits."""
