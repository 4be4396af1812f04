"""Hugging Face models, seen through one small table of architectures."""
