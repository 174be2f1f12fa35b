"""Reading face data sets and morphable models, and drawing synthetic faces."""
