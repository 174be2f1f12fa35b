"""The iris branch: its stages, and the domain code that they need."""
