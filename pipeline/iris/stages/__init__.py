"""One module for each DVC stage of the iris branch."""
