"""From the inbox to labelled, screened captures in the ledger."""
