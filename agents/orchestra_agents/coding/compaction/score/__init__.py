"""Stage 3: how likely the agent is to need each line and name again."""
