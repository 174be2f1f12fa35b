"""Images, source files, manifests, shards and splits."""
