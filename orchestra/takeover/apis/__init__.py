"""The providers' APIs: what a request asks, what a reply says, and a reply of our own."""

from orchestra.takeover.apis.anthropic import Messages
from orchestra.takeover.apis.base import Api
from orchestra.takeover.apis.chat import ChatCompletions
from orchestra.takeover.apis.responses import Responses

APIS: dict[str, Api] = {
    "/chat/completions": ChatCompletions(),
    "/responses": Responses(),
    "/messages": Messages(),
}
"""By how their paths end."""

__all__ = ["APIS", "Api"]
