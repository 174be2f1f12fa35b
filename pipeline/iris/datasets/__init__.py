"""Reading iris data sets, screening their captures, and drawing synthetic eyes."""
