"""The face evaluation: camera conditions, identity, skin tone and the report."""
