"""The ledger's entries, and the text in which a compacted history stores them."""
