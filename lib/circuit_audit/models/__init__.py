"""Hugging Face models, seen through one small table of architectures."""

import logging

# bitsandbytes announces a 4-bit kernel that nothing here uses, and its own routine cast.
for _name in ("bitsandbytes.backends.cpu.ops", "bitsandbytes.autograd._functions"):
    logging.getLogger(_name).setLevel(logging.ERROR)
