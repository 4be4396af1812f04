"""What a chapter puts on its page: computed sentences, tables, figures and the run's record."""

from circuit_audit.markup import escape, quote
from circuit_audit.page.figures import COLOURS, canvas, condition_plot, figure, interval_plot
from circuit_audit.page.run import start
from circuit_audit.page.text import finding, say, table

__all__ = [
    "COLOURS",
    "canvas",
    "condition_plot",
    "escape",
    "figure",
    "finding",
    "interval_plot",
    "quote",
    "say",
    "start",
    "table",
]
