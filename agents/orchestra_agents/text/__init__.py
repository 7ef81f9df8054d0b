"""One way to read text. Importing any of it is quick, as hooks must start at once."""
