"""The sub-agents' quality and latency on public data."""
