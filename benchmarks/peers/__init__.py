"""Other engines, set up to run the same model."""
