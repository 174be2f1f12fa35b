"""One module for each DVC stage of the face branch."""
