"""A capture site's nightly work: taking in new irises, and judging the model that learnt them."""
