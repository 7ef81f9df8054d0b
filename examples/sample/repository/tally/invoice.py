"""An order, priced."""

from dataclasses import dataclass
from decimal import Decimal

from tally.coupons import spread_discount
from tally.money import ZERO, format_amount
from tally.tax import tax_on


@dataclass(frozen=True)
class Item:
    product: str
    unit_price: Decimal
    quantity: int = 1

    @property
    def amount(self):
        return self.unit_price * self.quantity


@dataclass(frozen=True)
class InvoiceLine:
    item: Item
    discount: Decimal

    @property
    def net(self):
        return self.item.amount - self.discount

    @property
    def tax(self):
        return tax_on(self.item.product, self.net)


class Invoice:
    def __init__(self, items, coupon=None):
        if not items:
            raise ValueError("an invoice needs at least one item")
        self.subtotal = sum(item.amount for item in items)
        self.discount = coupon.value_for(self.subtotal) if coupon else ZERO
        shares = spread_discount(self.discount, [item.amount for item in items])
        self.lines = [InvoiceLine(*pair) for pair in zip(items, shares, strict=True)]

    @property
    def tax(self):
        return sum(line.tax for line in self.lines)

    @property
    def total(self):
        return sum(line.net for line in self.lines) + self.tax

    def render(self):
        rows = [(f"{ln.item.quantity} x {ln.item.product}", ln.item.amount) for ln in self.lines]
        rows += [("Coupon", -self.discount)] if self.discount else []
        rows += [("Tax", self.tax), ("Total", self.total)]
        return "\n".join(f"{label:<20}{format_amount(amount):>12}" for label, amount in rows)
