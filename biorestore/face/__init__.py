"""Face detection, alignment and restoration, for one photograph at a time."""
