"""Fits a conversation into a token budget, in five stages that `pipeline` runs in order.

`read` divides the steps into lines, `ledger` records the state of the work, `score` rates the
lines, `select` chooses what fits, and `render` writes the messages.

`header` is the ledger's stored form, which `render` writes and `read` reads back.
"""
