"""Runs, the one training loop, and the engine and store that run each of them once."""
