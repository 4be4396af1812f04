"""Refusing work that cannot fit, before it starts."""

import psutil
import torch


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    return psutil.virtual_memory().available


def require_memory(needed: float, device: torch.device, job: str, remedy: str) -> None:
    free = free_bytes(device)
    if needed > free:
        raise MemoryError(
            f"{job} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {remedy}"
        )
