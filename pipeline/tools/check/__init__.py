"""`biorestore check`: what would end a long run, and what the run will need."""
