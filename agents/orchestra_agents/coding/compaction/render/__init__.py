"""Stage 5: a selection as messages that the provider accepts."""
