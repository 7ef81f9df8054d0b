"""Takes over an app's paid calls: records them, teaches a skill, and answers where it is sure."""

from orchestra.takeover.loop import Takeover

__all__ = ["Takeover"]
