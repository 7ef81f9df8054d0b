"""The compactor and tool lookup for other frameworks' agent loops: one module for each."""
