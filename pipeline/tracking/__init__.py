"""MLflow's copy of the journals, and its registry. Nothing else talks to MLflow."""
