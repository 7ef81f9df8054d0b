"""Agent pipelines made of fast sub-agents."""

from typing import TYPE_CHECKING

from orchestra._lazy import lazy_exports

if TYPE_CHECKING:
    from orchestra.evaluation import Evaluation as Evaluation
    from orchestra.evaluation import evaluate as evaluate
    from orchestra.runtime import Approval as Approval
    from orchestra.runtime import Limits as Limits
    from orchestra.runtime import Orchestra as Orchestra
    from orchestra.runtime import Result as Result
    from orchestra.takeover import Takeover as Takeover
    from orchestra.teaching import teach as teach
    from orchestra.tracing.step import Step as Step
    from orchestra_agents.agent import Agent as Agent
    from orchestra_agents.agent import agent as agent
    from orchestra_agents.compactor import Compactor as Compactor
    from orchestra_agents.compactor import CompactorInput as CompactorInput
    from orchestra_agents.compactor import CompactorOutput as CompactorOutput
    from orchestra_agents.context import Context as Context
    from orchestra_agents.context import DeniedError as DeniedError
    from orchestra_agents.context import LimitError as LimitError
    from orchestra_agents.context import Outcome as Outcome
    from orchestra_agents.declared import ModelAgent as ModelAgent
    from orchestra_agents.declared import OutputError as OutputError
    from orchestra_agents.declared.escalation import Answer as Answer
    from orchestra_agents.declared.escalation import Escalate as Escalate
    from orchestra_agents.declared.escalation import grounded as grounded
    from orchestra_agents.extractor import Extractor as Extractor
    from orchestra_agents.extractor import ExtractorInput as ExtractorInput
    from orchestra_agents.extractor import ExtractorOutput as ExtractorOutput
    from orchestra_agents.reasoner import Reasoner as Reasoner
    from orchestra_agents.reasoner import ReasonerInput as ReasonerInput
    from orchestra_agents.reasoner import ReasonerOutput as ReasonerOutput
    from orchestra_agents.retrieval.passages import PassageLookupInput as PassageLookupInput
    from orchestra_agents.retrieval.passages import PassageLookupOutput as PassageLookupOutput
    from orchestra_agents.router import Router as Router
    from orchestra_agents.router import RouterInput as RouterInput
    from orchestra_agents.router import RouterOutput as RouterOutput
    from orchestra_agents.skills import Skill as Skill
    from orchestra_agents.summarizer import Summarizer as Summarizer
    from orchestra_agents.summarizer import SummarizerInput as SummarizerInput
    from orchestra_agents.summarizer import SummarizerOutput as SummarizerOutput
    from orchestra_agents.tool_lookup import ToolLookup as ToolLookup
    from orchestra_agents.tool_lookup import ToolLookupInput as ToolLookupInput
    from orchestra_agents.tool_lookup import ToolLookupOutput as ToolLookupOutput
    from orchestra_agents.triage import Triage as Triage
    from orchestra_agents.triage import TriageInput as TriageInput
    from orchestra_agents.triage import TriageOutput as TriageOutput
    from orchestra_agents.validator import Validation as Validation
    from orchestra_agents.validator import Validator as Validator
    from orchestra_agents.validator import ValidatorInput as ValidatorInput
    from orchestra_agents.validator import ValidatorOutput as ValidatorOutput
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

    def __dir__():
        return __all__
