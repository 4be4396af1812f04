"""The library behind *Circuit Tracing, With Controls*."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circuit_audit.comparison.cosine import cosine
    from circuit_audit.comparison.graph_files import read_rows
    from circuit_audit.comparison.rows import Row
    from circuit_audit.models.loading import load_model, load_tokenizer
    from circuit_audit.tracing.tracer import Tracer

__all__ = ["Row", "Tracer", "cosine", "load_model", "load_tokenizer", "read_rows"]

_HOMES = {
    "Row": "comparison.rows",
    "Tracer": "tracing.tracer",
    "cosine": "comparison.cosine",
    "load_model": "models.loading",
    "load_tokenizer": "models.loading",
    "read_rows": "comparison.graph_files",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
