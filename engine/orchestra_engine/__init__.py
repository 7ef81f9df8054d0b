"""A request in, a completion out. Internal: users import from `orchestra`."""
