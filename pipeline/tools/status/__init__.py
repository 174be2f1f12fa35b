"""`biorestore status`: what a site is doing, from its ledger, MLflow and Prefect."""
