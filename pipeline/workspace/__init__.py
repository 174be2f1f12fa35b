"""A workspace: its DVC graph and remote, params.yaml, and the profiles."""
