"""Stage 2: the state of the work, from the events of its steps."""
