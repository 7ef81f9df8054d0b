"""Triton kernels. Launches have static shapes, and read a pass's real counts on the device.

A row's result never depends on the other rows or on the tile sizes: every sum of floats runs in an
order fixed by the row alone, or in float64.
"""
