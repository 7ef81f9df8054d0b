"""The tuned CPU path: int8 weights and our own vector kernels. It does not import torch."""
