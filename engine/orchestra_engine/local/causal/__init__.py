"""A causal backbone with our own denoiser: speculative decoding with a diffusion drafter."""
