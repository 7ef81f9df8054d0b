"""What tool lookup, passage lookup and the router share: terms, vectors and the hybrid index."""

from orchestra_agents.retrieval.vectors import DEFAULT_EMBEDDER

__all__ = ["DEFAULT_EMBEDDER"]
