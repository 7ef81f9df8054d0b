"""Stage 1: a transcript as steps, parts and lines, with what is superseded marked."""
