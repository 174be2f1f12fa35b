"""The face branch: its stages, and the domain code that they need."""
