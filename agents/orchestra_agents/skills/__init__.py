"""A taught chore: its weights, how it fills a record, and when to trust it."""

from orchestra_agents.skills.filler import SkillAnswer
from orchestra_agents.skills.skill import Skill, SkillChoice, open_skill

__all__ = ["Skill", "SkillAnswer", "SkillChoice", "open_skill"]
