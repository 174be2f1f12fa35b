"""What the commands do. Each combines the layers below, and no stage imports it."""
