"""Stage 2: builds the ledger, which records the state of the work, from the steps' events."""
