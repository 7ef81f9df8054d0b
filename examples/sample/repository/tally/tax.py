"""Sales tax, by the kind of goods."""

from tally.money import percent_of

RATES = {"standard": 20, "reduced": 5, "exempt": 0}
KINDS = {
    "book": "exempt",
    "bread": "exempt",
    "candle": "standard",
    "coffee": "reduced",
    "kettle": "standard",
    "mug": "standard",
    "tea": "reduced",
}


def rate_for(product):
    return RATES[KINDS.get(product, "standard")]


def tax_on(product, net_amount):
    """Rounded half up, on each line."""
    return percent_of(net_amount, rate_for(product))
