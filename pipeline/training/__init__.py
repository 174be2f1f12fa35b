"""The one training loop, with devices, optimisers, checkpoints and weights files."""
