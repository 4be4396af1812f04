"""Comparing rows, and the statistics of the comparison. Nothing here imports torch."""
