from decimal import Decimal

import pytest
from tally.coupons import Coupon, spread_discount
from tally.invoice import Invoice, Item
from tally.money import format_amount, parse_amount
from tally.tax import tax_on


@pytest.mark.parametrize(("text", "cents"), [("12", 1200), ("$3.50", 350), ("1,234.05", 123405)])
def test_parse_amount(text, cents):
    assert parse_amount(text) * 100 == cents


@pytest.mark.parametrize("text", ["twelve", "0.005"])
def test_parse_amount_refuses(text):
    with pytest.raises(ValueError):
        parse_amount(text)


def test_format_negative_amount():
    assert format_amount(Decimal("-1200")) == "-$1,200.00"


def test_tax_rounds_half_up():
    assert tax_on("tea", Decimal("2.50")) == Decimal("0.13")


def test_coupon_needs_minimum_spend():
    coupon = Coupon("BIG", percent=10, minimum_spend=Decimal(50))
    assert coupon.value_for(Decimal(49)) == 0


def test_spread_is_proportional():
    assert spread_discount(Decimal(3), [Decimal(10), Decimal(20)]) == [1, 2]


def test_total_with_mixed_rates():
    invoice = Invoice([Item("book", Decimal(10)), Item("mug", Decimal(5), quantity=2)])
    assert invoice.total == 22
