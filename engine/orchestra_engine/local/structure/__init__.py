"""Output that follows a grammar: formats and tool calls."""
