"""Stage 1: splits a transcript into steps, parts and lines, and marks the superseded lines."""
