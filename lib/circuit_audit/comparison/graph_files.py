"""Logit rows from the graph JSON that circuit-tracer, Neuronpedia and this library write."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, NotRequired

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from circuit_audit.comparison.rows import Row
from circuit_audit.storage import file_digest

MAX_BYTES = 1_000_000_000
GEMMA, GEMMA_SCOPE = "google/gemma-2-2b", "mwhanna/gemma-scope-transcoders"
GEMMA_CLT = "mntss/clt-gemma-2-2b-2.5M"
ALIASES = {
    "gemma": GEMMA_SCOPE,
    "gemmascope": GEMMA_SCOPE,
    "gemmascope-transcoder-16k": GEMMA_SCOPE,
    "mntss/gemma-scope-transcoders": GEMMA_SCOPE,
    "clt-hp": GEMMA_CLT,
    "gemma-2-2b": GEMMA,
}
UNSETTLED = "not stated"
NODE_ID = re.compile(r"(\d{1,4})_(\d{1,9})_(\d{1,4})", re.ASCII)
# An edited label keeps the original at its end.
LOGIT_LABEL = re.compile(r'.*Output "(.*)" \(p=(\d(?:\.\d+)?)\)\s*', re.DOTALL)


class _Info(TypedDict, total=False):
    transcoder_set: str | None
    neuronpedia_source_set: str | None
    source_urls: list[str]


class _Metadata(TypedDict):
    scan: str
    prompt: str
    prompt_tokens: list[str]
    info: NotRequired[_Info | None]
    feature_details: NotRequired[_Info | None]
    transcoder_list: NotRequired[list[str] | None]


class _Node(TypedDict):
    node_id: str
    feature_type: str
    clerp: NotRequired[str | None]
    token_prob: NotRequired[Annotated[float, Field(ge=0, le=1)] | None]


class _Link(TypedDict):
    source: str
    target: str
    weight: Annotated[float, Field(gt=-1e30, lt=1e30)]


class _Document(TypedDict):
    metadata: _Metadata
    nodes: list[_Node]
    links: list[_Link]


_DOCUMENT = TypeAdapter(_Document)


def read_rows(path: str | Path, dictionary: str | None = None) -> dict[str, Row]:
    """Each logit's row, by its token. A pruned file gives pruned rows.

    State `dictionary` where the file does not: until then its rows compare only with each other.
    """
    path = Path(path)
    try:
        return _rows(path, dictionary)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise ValueError(f"{path} is not graph JSON. At {where}: {first['msg']}.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _rows(path: Path, stated: str | None) -> dict[str, Row]:
    if path.suffix.lower() in (".pt", ".pth", ".pkl"):
        raise ValueError(
            "this is a pickle, and opening one can run code. Ask its author to export JSON with "
            "circuit_tracer.utils.create_graph_files, or download the JSON from Neuronpedia."
        )
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"the file is over {MAX_BYTES / 1e9:.0f} GB. Export a pruned graph.")
    document = _DOCUMENT.validate_json(path.read_text(encoding="utf-8-sig"))
    metadata, nodes = document["metadata"], document["nodes"]
    logits = [node for node in nodes if node["feature_type"] == "logit"]
    if not logits:
        raise ValueError("the graph has no logit nodes, so it has no rows.")
    features = [node["node_id"] for node in nodes if "transcoder" in node["feature_type"]]
    places = {name: _parse_id(name) for name in features}
    order = sorted(places, key=places.__getitem__)
    sites = np.array([places[name] for name in order], dtype=np.int32).reshape(-1, 3)
    if (sites[:, 1] >= len(metadata["prompt_tokens"])).any():
        raise ValueError("a feature sits past the end of prompt_tokens.")
    columns = {name: column for column, name in enumerate(order)}
    weights = {node["node_id"]: np.zeros(len(order), dtype=np.float32) for node in logits}
    uses = Counter(node["node_id"] for node in nodes)
    for link in document["links"]:
        source, target = link["source"], link["target"]
        if target in weights and source in columns:
            if uses[source] > 1 or uses[target] > 1:
                raise ValueError(
                    f"two nodes share the id {source if uses[source] > 1 else target}, so a link "
                    "into a logit could belong to either. Export the graph with unique ids."
                )
            weights[target][columns[source]] += link["weight"]
    origin = (*_origin(metadata, stated, path), metadata["prompt"], len(metadata["prompt_tokens"]))
    rows: dict[str, Row] = {}
    for node in logits:
        if not (label := LOGIT_LABEL.fullmatch(node.get("clerp") or "")):
            raise ValueError(f'logit {node["node_id"]} has lost its label, Output "…" (p=…).')
        token, token_id = label[1].replace("⏎", "\n"), _parse_id(node["node_id"])[2]
        probability = node.get("token_prob") or float(label[2])
        name = f"{token} (id {token_id})" if token in rows else token  # byte tokens can print alike
        rows[name] = Row(
            *origin, token, token, token_id, probability, sites, weights[node["node_id"]]
        )
    return rows


def _parse_id(name: str) -> tuple[int, int, int]:
    """(layer, position, feature). The `feature` field's meaning varies by version; ids do not."""
    if not (match := NODE_ID.fullmatch(name)):
        raise ValueError(f"the node id {name!r} is not layer_feature_position.")
    layer, feature, position = map(int, match.groups())
    return layer, position, feature


def _origin(metadata: _Metadata, stated: str | None, path: Path) -> tuple[str, str]:
    """The model and dictionary. `scan` may be either, and a model has several dictionaries."""
    info = (metadata.get("feature_details") or {}) | (metadata.get("info") or {})
    scan, hub = metadata["scan"], "https://huggingface.co/"
    hub_names = [url.removeprefix(hub) for url in info.get("source_urls", []) if hub in url]
    clues = [info.get("transcoder_set"), info.get("neuronpedia_source_set"), *hub_names]
    clues += [", ".join(metadata.get("transcoder_list") or [])]
    clues += [scan] if re.search("transcoder|clt", scan, re.IGNORECASE) and "/" in scan else []
    found = next((ALIASES.get(clue, clue) for clue in clues if clue), None)
    stated = ALIASES.get(stated, stated) if stated else None
    if found and stated and found != stated:
        raise ValueError(f"the file says that its dictionary is {found}, not {stated}.")
    dictionary = (
        found or stated or f"{UNSETTLED} in file {file_digest(path)[:8]} (give dictionary=)"
    )
    model = ALIASES.get(scan, scan)
    if model == dictionary:
        model = GEMMA if dictionary in (GEMMA_SCOPE, GEMMA_CLT) else f"the model of {dictionary}"
    return model, dictionary
