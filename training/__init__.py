"""Rebuilds the skills that ship with Orchestra."""
