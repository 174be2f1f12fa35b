"""Image quality, verification error rates, confidence intervals and the report page."""
