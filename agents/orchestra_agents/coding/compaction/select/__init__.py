"""Stage 4: chooses what to keep within the budget."""
