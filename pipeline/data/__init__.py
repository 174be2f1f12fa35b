"""From a data set's files to a manifest, splits and shards, for either branch."""
