"""Runs agents: the `Orchestra`, and the context that it gives them."""

from orchestra.runtime.approvals import Approval
from orchestra.runtime.limits import Limits
from orchestra.runtime.orchestra import Orchestra
from orchestra.runtime.result import Result

__all__ = ["Approval", "Limits", "Orchestra", "Result"]
