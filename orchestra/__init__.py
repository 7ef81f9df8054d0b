"""Agent pipelines made of fast sub-agents."""

from typing import TYPE_CHECKING

from orchestra._lazy import lazy_exports

if TYPE_CHECKING:
    from orchestra.runtime import Limits as Limits
    from orchestra.runtime import Orchestra as Orchestra
    from orchestra.runtime import Result as Result
    from orchestra.tracing.step import Step as Step
    from orchestra_agents.agent import Agent as Agent
    from orchestra_agents.agent import agent as agent
    from orchestra_agents.compactor import Compactor as Compactor
    from orchestra_agents.context import Context as Context
    from orchestra_agents.context import LimitError as LimitError
    from orchestra_agents.context import Outcome as Outcome
    from orchestra_agents.declared import ModelAgent as ModelAgent
    from orchestra_agents.declared import OutputError as OutputError
    from orchestra_agents.escalation import Answer as Answer
    from orchestra_agents.escalation import Escalate as Escalate
    from orchestra_agents.escalation import grounded as grounded
    from orchestra_agents.reasoner import Reasoner as Reasoner
    from orchestra_agents.reasoner import Reasoning as Reasoning
    from orchestra_agents.router import Router as Router
    from orchestra_agents.summarizer import Summarizer as Summarizer
    from orchestra_agents.summarizer import SummarizerInput as SummarizerInput
    from orchestra_agents.summarizer import Summary as Summary
    from orchestra_agents.tool_lookup import ToolLookup as ToolLookup
    from orchestra_agents.validator import Validation as Validation
    from orchestra_agents.validator import Validator as Validator
    from orchestra_agents.validator import ValidatorInput as ValidatorInput
    from orchestra_engine.completion import Completion as Completion
    from orchestra_engine.errors import ContextWindowError as ContextWindowError
    from orchestra_engine.errors import InputError as InputError
    from orchestra_engine.errors import ModelError as ModelError
    from orchestra_engine.errors import ModelLoadError as ModelLoadError
    from orchestra_engine.errors import OrchestraError as OrchestraError
    from orchestra_engine.errors import OverloadedError as OverloadedError
    from orchestra_engine.errors import UnsupportedError as UnsupportedError
    from orchestra_engine.hosted import HostedModel as HostedModel
    from orchestra_engine.hosted import Prices as Prices
    from orchestra_engine.local.model import LocalModel as LocalModel
    from orchestra_engine.request import Choices as Choices
    from orchestra_engine.request import JsonSchema as JsonSchema
    from orchestra_engine.request import Question as Question
    from orchestra_engine.request import ReadRequest as ReadRequest
    from orchestra_engine.request import Regex as Regex
    from orchestra_engine.request import Request as Request
else:
    __getattr__, __all__ = lazy_exports(__file__)
