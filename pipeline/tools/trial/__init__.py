"""`biorestore trial`: error rates on a user's own images, before and after restoring."""
