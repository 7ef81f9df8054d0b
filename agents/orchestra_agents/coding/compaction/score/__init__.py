"""Stage 3: scores how likely the agent is to need each line and name again."""
