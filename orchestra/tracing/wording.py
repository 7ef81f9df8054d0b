"""Times, usage and names, as a terminal shows them."""

from __future__ import annotations

from orchestra_engine.completion import Usage


def format_seconds(seconds: float, *, zero: str = "0") -> str:
    if not seconds:
        return zero
    if seconds < 0.0009995:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds / 60:.0f} min"


def describe_usage(usage: Usage) -> str:
    if not (usage.input_tokens or usage.output_tokens):
        return ""
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    parts = [f"{usage.input_tokens:,} tokens in{cached}", f"{usage.output_tokens:,} out"]
    if usage.passes:
        parts.append(f"{usage.passes:,} passes")
    if usage.cost:
        parts.append(f"${usage.cost:.4g}")
    return ", ".join(parts)


def one_line(text: str) -> str:
    """Text that can neither steer a terminal nor forge a row."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
