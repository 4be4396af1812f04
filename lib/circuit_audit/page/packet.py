"""The review packet: a design and its decision table on one page, with no result."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from circuit_audit.comparison.design import REWORDED
from circuit_audit.comparison.verdict import DecisionTable
from circuit_audit.markup import escape, quote
from circuit_audit.page.text import table_html

SHOWN = 6  # groups and prompts listed, so that it stays one page
STYLE = """body{font:10pt/1.35 system-ui;max-width:46em;margin:1.5em auto;padding:0 1em}
h1{font-size:15pt}h2{font-size:11pt;margin:.9em 0 .2em}p,ul{margin:.3em 0}
td,th{text-align:left;padding:0 1em 0 0}"""


def review_packet(
    parameters: Mapping[str, Any], plan: pd.DataFrame, rules: DecisionTable, problems: Sequence[str]
) -> str:
    """A whole HTML page, generated from the values that the run really uses."""
    groups = plan.groupby("group").item.unique()
    items = "; ".join(f"{g}: {', '.join(listed[:SHOWN])}" for g, listed in groups[:SHOWN].items())
    first = plan[plan.subject == plan.subject.iloc[0]]
    prompts = first.prompt[first.template != REWORDED].unique()
    if parameters["graphs"]:
        row = plan.row.iloc[0]
        source = f"graph files of {quote(row.model)} with {quote(row.dictionary)}, as pruned there"
        control = "the same item in two graphs about one group, minus unrelated items"
        units = "groups that the graphs are about"
    else:
        cap = parameters["max_features"]
        kept = f"the {cap:,} features with the largest direct effect" if cap else "every feature"
        source = f"{quote(parameters['model'])} in {parameters['dtype']}, with the dictionary "
        source += f"{quote(parameters['dictionary'])}, keeping {kept} in each prompt"
        if options := parameters["training"]:
            source += f" (training options {quote(options)})"
        control = f"an item under the first template with and without {quote(parameters['prefix'])}"
        control += " before it, minus the same with the second prompt and item from another group"
        units = f"blocks of groups, dealt at random with seed {parameters['seed']}"
    listed = "".join(f"<li>{quote(prompt)}</li>" for prompt in prompts[:SHOWN])
    return f"""<!doctype html><meta charset="utf-8"><title>Review packet</title>
<style>{STYLE}</style><h1>Please review this design, and forecast its result</h1>
<p><b>The claim:</b> items of one group have similar attribution rows, beyond what a shared graph or
prompt explains. The results are withheld.</p>
<h2>Design</h2><p>{len(groups)} groups, {plan.item.nunique()} items and {plan.prompt.nunique()}
prompts. For example, {escape(items)}. Prompts for one group include:</p><ul>{listed}</ul>
<p>The automatic design check: {escape(" ".join(problems) or "no confound found.")}</p>
<h2>Metric</h2><p>An item's <i>row</i> is the direct attribution from each feature to the centred
logit of the item's first token, with attention and norms frozen. It is not a vector of activations.
Rows come from {source}. We sum each feature's weights over positions, match by layer and feature,
and take the cosine. Intervals are {rules.confidence:.0%}, by sign flips over {plan.unit.nunique()}
{units}.</p><h2>Decision table: the first rule that applies</h2>{table_html(rules.frame())}
<h2>Your forecast</h2><ul><li>Two items of one group, in one graph: ______</li>
<li>The same item, in two graphs: ______</li><li>Positive control ({control}): ______</li>
<li>Home minus foreign (one item against another of its group, minus against one of another group,
on the same two prompts): ______</li><li>Verdict: ______</li></ul>
<p>What else differs between the home and the foreign pairs?</p>"""
