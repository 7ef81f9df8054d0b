"""Stage 4: what stays, within the budget."""
