"""Times, usage and names, as a terminal shows them."""

from __future__ import annotations

from decimal import Decimal

from orchestra_engine.completion import Usage


def format_seconds(seconds: float, *, zero: str = "0") -> str:
    if not seconds:
        return zero
    if seconds < 0.0009995:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds / 60:.0f} min"


def format_tokens(usage: Usage) -> str:
    """Formats the sum of the input and output tokens, or returns "" if there were none."""
    tokens = usage.input_tokens + usage.output_tokens
    return f"{tokens:,}" if tokens else ""


def format_cost(usage: Usage) -> str:
    """Formats a cost as "$0.0125", "unknown" or "$0.0125 + unknown", or "" if none was billed."""
    parts = []
    if usage.cost >= 10:
        parts.append(f"${usage.cost:,.2f}")
    elif usage.cost:
        parts.append(f"${Decimal(f'{usage.cost:.4g}'):f}")  # four digits, and no exponent
    if usage.unpriced_calls:
        parts.append("unknown")
    return " + ".join(parts)


def describe_usage(usage: Usage) -> str:
    if not (usage.input_tokens or usage.output_tokens):
        return ""
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    parts = [f"{usage.input_tokens:,} tokens in{cached}", f"{usage.output_tokens:,} out"]
    if usage.passes:
        parts.append(f"{usage.passes:,} passes")
    if cost := format_cost(usage):
        parts.append(cost if usage.cost else f"cost {cost}")
    return ", ".join(parts)


def one_line(text: str) -> str:
    """Replaces unprintable characters, so the text cannot control a terminal or fake a row."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
