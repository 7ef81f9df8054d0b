"""Runs and sessions that outlast their process, on DBOS. It needs the `durable` extra."""

from orchestra.runtime.durable.store import DurableRuns

__all__ = ["DurableRuns"]
