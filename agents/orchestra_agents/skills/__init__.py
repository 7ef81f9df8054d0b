"""Skills, each trained for one task: their weights, how they fill a record, when to trust them."""

from orchestra_agents.skills.filler import SkillAnswer
from orchestra_agents.skills.skill import Skill, SkillChoice, open_skill

__all__ = ["Skill", "SkillAnswer", "SkillChoice", "open_skill"]
