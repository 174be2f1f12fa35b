"""The two built-in matchers, which turn normalized irises into distances."""
