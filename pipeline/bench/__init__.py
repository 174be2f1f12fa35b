"""`biorestore bench`: this machine's speed, beside the authors' way of running the networks."""
