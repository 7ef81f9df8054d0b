"""Trains a denoiser on a backbone's own answers: generate, train, evaluate."""
