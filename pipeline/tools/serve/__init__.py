"""`biorestore serve`: restoring over HTTP, with whichever model is the champion."""
