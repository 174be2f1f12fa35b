"""`biorestore bench`: this machine's speed, beside the reference implementations."""
