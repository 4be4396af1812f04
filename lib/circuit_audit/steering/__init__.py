"""Lenses, word directions, steered generation and what to measure on it."""
