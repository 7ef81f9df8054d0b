"""The HTTP server behind `orchestra serve` and `orchestra trace ui`. Internal."""
