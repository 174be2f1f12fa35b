"""A capture site: its ledger, ingesting captures, gating models and erasing people."""
