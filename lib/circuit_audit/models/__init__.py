"""Hugging Face models, seen through one small table of architectures."""

import logging

# On a CPU, importing bitsandbytes warns about a 4-bit kernel that nothing here uses.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
