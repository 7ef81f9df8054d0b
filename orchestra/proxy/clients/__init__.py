"""How each coding agent is pointed at the proxy for one run, with no file of its own changed."""

from orchestra.proxy.clients import claude, codex, opencode
from orchestra.proxy.clients.launch import Launch

__all__ = ["CLIENTS", "Launch"]

CLIENTS = {"claude": claude.adapt, "codex": codex.adapt, "opencode": opencode.adapt}
