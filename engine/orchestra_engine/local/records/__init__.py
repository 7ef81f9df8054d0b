"""The record denoiser: a text is pinned on a canvas, and one slot for each field is denoised."""
