"""Parses each provider API's requests and replies, and writes local replies in its format."""

from orchestra.takeover.apis.anthropic import MessagesApi
from orchestra.takeover.apis.base import Api
from orchestra.takeover.apis.chat import ChatCompletionsApi
from orchestra.takeover.apis.responses import ResponsesApi

APIS: dict[str, Api] = {
    "/chat/completions": ChatCompletionsApi(),
    "/responses": ResponsesApi(),
    "/messages": MessagesApi(),
}
"""Each API, by the end of its path."""

__all__ = ["APIS", "Api"]
