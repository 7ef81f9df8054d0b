"""The validator: is this claim supported, and is this value well formed?"""

from orchestra_agents.validator.agent import Validator
from orchestra_agents.validator.types import Reason, Validation, ValidatorInput, ValidatorOutput

__all__ = ["Reason", "Validation", "Validator", "ValidatorInput", "ValidatorOutput"]
