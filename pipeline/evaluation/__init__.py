"""Image metrics, verification metrics and the report page."""
