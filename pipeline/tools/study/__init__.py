"""`biorestore study`: variants of a recipe as DVC experiments, and one table of them."""
