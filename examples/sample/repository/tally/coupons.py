"""Coupons, and each line's share of one."""

from dataclasses import dataclass
from decimal import Decimal

from tally.money import ZERO, percent_of, round_cents


@dataclass(frozen=True)
class Coupon:
    code: str
    amount: Decimal = ZERO
    percent: int = 0
    minimum_spend: Decimal = ZERO

    def value_for(self, subtotal):
        if subtotal < self.minimum_spend:
            return ZERO
        return min(subtotal, self.amount + percent_of(subtotal, self.percent))


def spread_discount(discount, line_amounts):
    """Each line's share, in proportion to its amount."""
    subtotal = sum(line_amounts)
    if not subtotal:
        return [ZERO for _ in line_amounts]
    return [round_cents(discount * amount / subtotal) for amount in line_amounts]
