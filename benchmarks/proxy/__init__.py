"""The proxy's cost, delay and memory. No real provider is called."""
