"""Stage 5: writes a selection as messages that the provider accepts."""
