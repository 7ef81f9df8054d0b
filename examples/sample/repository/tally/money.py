"""Amounts of money, as Decimals in whole cents."""

from decimal import ROUND_HALF_UP, Decimal, InvalidOperation

CENT = Decimal("0.01")
ZERO = Decimal("0.00")


def round_cents(amount):
    return amount.quantize(CENT, rounding=ROUND_HALF_UP)


def parse_amount(text):
    """Read '1,234.50' or '$12'."""
    try:
        amount = Decimal(text.strip().removeprefix("$").replace(",", ""))
    except InvalidOperation:
        raise ValueError(f"not an amount: {text!r}") from None
    if amount != round_cents(amount):
        raise ValueError(f"fractions of a cent: {text!r}")
    return round_cents(amount)


def format_amount(amount):
    sign = "-" if amount < 0 else ""
    return f"{sign}${abs(amount):,.2f}"


def percent_of(amount, percent):
    return round_cents(amount * Decimal(percent) / 100)
