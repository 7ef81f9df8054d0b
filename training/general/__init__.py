"""The general skill, which fills forms, chooses tools and marks lines."""
