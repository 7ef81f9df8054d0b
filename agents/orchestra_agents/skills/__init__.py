"""A taught chore: an adapter, the form that it writes, and when to trust it."""

from orchestra_agents.skills.skill import Attempt, Skill, SkillChoice, open_skill

__all__ = ["Attempt", "Skill", "SkillChoice", "open_skill"]
