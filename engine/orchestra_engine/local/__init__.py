"""The local engine: one scheduler, a family for each kind of model, and backends."""
