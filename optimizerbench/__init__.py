"""Tune, run and rank PyTorch optimizers."""
