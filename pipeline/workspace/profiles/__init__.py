"""The recipes that `biorestore use` writes into params.yaml."""
