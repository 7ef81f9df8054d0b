"""Points each coding agent at the proxy for one run, without changing any of its files."""

from orchestra.proxy.clients import claude, codex, opencode
from orchestra.proxy.clients.launch import Launch

__all__ = ["CLIENTS", "Launch"]

CLIENTS = {"claude": claude.adapt, "codex": codex.adapt, "opencode": opencode.adapt}
