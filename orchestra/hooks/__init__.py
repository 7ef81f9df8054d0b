"""Hooks for coding agents. Each runs as a new process in the agent's path, so imports are few."""
