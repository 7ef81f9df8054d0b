"""Prices a batch of generated orders, and checks that each invoice adds up."""

import random
import sys
from decimal import Decimal

from tally.coupons import Coupon
from tally.invoice import Invoice, Item
from tally.tax import KINDS

COUPONS = [None, Coupon("TENOFF", amount=Decimal("10.00")), Coupon("SPRING15", percent=15)]


def generated_orders(count):
    chance = random.Random(7)
    for number in range(1001, 1001 + count):
        products = chance.sample(sorted(KINDS), chance.randint(1, 5))
        items = [Item(name, Decimal(chance.randint(300, 4000)) / 100) for name in products]
        yield number, items, chance.choice(COUPONS)


def main(count=40):
    mismatches = 0
    for number, items, coupon in generated_orders(count):
        invoice = Invoice(items, coupon)
        difference = invoice.total - (invoice.subtotal - invoice.discount + invoice.tax)
        mismatches += bool(difference)
        print(
            f"order {number}: {len(items)} lines, coupon {coupon.code if coupon else 'none'}, "
            f"total {invoice.total}, {f'MISMATCH of {difference}' if difference else 'ok'}"
        )
    if mismatches:
        sys.exit(f"error: {mismatches} of {count} invoices do not add up")
    print(f"all {count} invoices add up")


if __name__ == "__main__":
    main()
