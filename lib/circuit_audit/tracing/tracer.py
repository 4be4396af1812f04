"""`Tracer`: logit rows and attribution graphs for one model and one dictionary."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from circuit_audit.comparison.rows import Row
from circuit_audit.models.loading import load_model
from circuit_audit.models.memory import require_memory
from circuit_audit.models.model import Model
from circuit_audit.progress import track
from circuit_audit.tracing.dictionary_files import open_dictionary
from circuit_audit.tracing.forward import Recording, record
from circuit_audit.tracing.graphs import GraphBuilder, TracedGraph, graph_bytes
from circuit_audit.tracing.sources import Sources
from circuit_audit.tracing.sweep import Sweep, Targets, value_path

Prompt = str | Sequence[int] | Tensor

MAX_TOKENS = 512
MAX_LOGITS, LOGIT_MASS = 10, 0.95  # the default targets, as in circuit-tracer
BATCH_TOKENS = 256


class Tracer:
    """Traces `model` (a hub name, folder or `Model`) through `dictionary`.

    `dictionary` is "neurons"; "per-layer" or "cross-layer", which are trained on first use with
    the `training` options; a hub name or folder; or a circuit-tracer transcoder object.
    """

    def __init__(
        self,
        model: str | Path | Model,
        dictionary: Any = "neurons",
        *,
        training: Mapping[str, Any] | None = None,
        dtype: str = "float32",
        device: str = "auto",
    ) -> None:
        if not isinstance(model, Model):
            model = load_model(model, dtype=dtype, device=device)
        elif (dtype, device) != ("float32", "auto"):
            raise ValueError("A loaded Model keeps its dtype and device: give them to load_model.")
        if model.precision == "int8":
            raise ValueError("Tracing multiplies by the weights, so it needs float32 or bfloat16.")
        self.model = model
        self.dictionary, self.inputs = open_dictionary(dictionary, model, training or {})
        self._paths = [value_path(model, layer) for layer in range(model.n_layers)]
        self._mean_unembedding = model.head.weight.mean(0, dtype=torch.float32)

    def __repr__(self) -> str:
        return f"Tracer({self.model.name!r}, dictionary={self.dictionary.name!r})"

    def encode(self, prompt: Prompt) -> list[int]:
        ids = self.model.encode(prompt)
        if len(ids) > MAX_TOKENS:
            raise ValueError(f"The prompt has {len(ids)} tokens; tracing takes up to {MAX_TOKENS}.")
        return ids

    @torch.no_grad()
    def sources(self, prompt: Prompt) -> Sources:
        """One prompt's recorded pass, with its active features and errors."""
        sources = Sources(self.dictionary, record(self.model, [self.encode(prompt)]))
        self._gather(sources, 0, "This prompt", "Shorten it.")
        return sources

    def unembeddings(self, ids: Sequence[int] | Tensor) -> Tensor:
        """The directions of centred logits: each token's row minus the vocabulary's mean row."""
        rows = self.model.head.weight[torch.as_tensor(ids)]
        return (rows - self._mean_unembedding).to(self.model.dtype)

    @torch.no_grad()
    def rows(
        self,
        prompts: Sequence[Prompt],
        targets: Sequence[Sequence[str]],
        max_features: int | None = None,
    ) -> list[list[Row]]:
        """For each prompt, one `Row` for each of its targets, traced by the target's first token.

        `max_features` keeps a prompt's features with the largest direct effect on its targets.
        """
        if isinstance(prompts, str) or any(isinstance(listed, str) for listed in targets):
            raise TypeError('Give lists: rows(["The capital of Peru is"], [[" Lima", " Cusco"]]).')
        if len(prompts) != len(targets) or not all(len(listed) for listed in targets):
            raise ValueError(f"Give one list of targets, not empty, for each of {len(prompts)}.")
        _check_cap(max_features)
        encoded = [self.encode(prompt) for prompt in prompts]
        ids = [[self.model.first_token(target) for target in listed] for listed in targets]
        rows: list[list[Row]] = [[] for _ in prompts]
        shared: dict[bytes, np.ndarray] = {}
        for batch in track(self._batches(encoded, ids), "Tracing prompts"):
            sources = Sources(self.dictionary, record(self.model, [encoded[i] for i in batch]))
            most = max(len(ids[i]) for i in batch)
            edge_bytes = 4 * most * sources.recording.tokens.numel() * sources.n_slots
            self._gather(sources, edge_bytes, "One batch of rows", "Give fewer targets or tokens.")
            padded = torch.tensor([ids[i] + ids[i][:1] * (most - len(ids[i])) for i in batch])
            edges = Sweep(self._paths, sources)(self._logits(sources.recording, padded.T))
            probabilities = self.model.soft_cap(sources.recording.logits).softmax(-1).cpu()
            for place, i in enumerate(batch):
                sites, _, columns = sources.active(place)
                weights = edges[: len(ids[i]), place].flatten(1).index_select(1, columns)
                if max_features is not None and max_features < len(sites):
                    kept = weights.abs().sum(0).topk(max_features).indices.sort().values
                    sites, weights = sites[kept], weights[:, kept]
                array = sites.int().cpu().numpy()
                # Neuron rows of one length have the same sites, which outweigh their weights.
                twin = shared.setdefault(np.array(array.shape).tobytes(), array)
                array = twin if np.array_equal(twin, array) else array
                text = self.model.tokenizer.decode(encoded[i][1:])
                origin = (self.model.name, self.dictionary.name, text, len(encoded[i]))
                traced = zip(targets[i], self.model.spell(ids[i]), ids[i], strict=True)
                rows[i] = [
                    Row(*origin, *target, float(probabilities[place, target[2]]), array, row)
                    for target, row in zip(traced, weights.cpu().numpy(), strict=True)
                ]
        return rows

    @torch.no_grad()
    def graph(
        self, prompt: Prompt, max_features: int | None = 4096, targets: Sequence[str] | None = None
    ) -> TracedGraph:
        """The attribution graph, as a `circuit_tracer.Graph`. `max_features=None` keeps them all.

        Without `targets`, the logits are the likeliest tokens: up to ten, to probability 0.95.
        """
        _check_cap(max_features)
        if isinstance(targets, str) or (targets is not None and not len(targets)):
            raise TypeError('Give targets as a list, such as [" Lima"].')
        recording = record(self.model, [self.encode(prompt)])
        sources = Sources(self.dictionary, recording)
        if targets is None:
            top = self.model.soft_cap(recording.logits[0]).softmax(-1).topk(MAX_LOGITS)
            ids = top.indices[: int((top.values.cumsum(0) < LOGIT_MASS).sum()) + 1].cpu()
        else:
            ids = torch.tensor([self.model.first_token(target) for target in targets])
            if len(ids.unique()) < len(ids):
                raise ValueError(f"Two of the targets {list(targets)} share their first token.")
        active = sum(int(values.count_nonzero()) for values in sources.values)
        cap, length = max_features or active, recording.tokens.shape[1]
        needed = graph_bytes(active, cap, length, sources.n_slots, self.model.n_layers)
        job = f"A graph of {min(cap, active):,} out of {active:,} features"
        self._gather(sources, needed, job, "Lower max_features, or shorten the prompt.")
        bias = (self.unembeddings(ids) * recording.final_norm.bias).sum(1).float()
        names = self.model.spell(ids) if targets is None else list(targets)
        builder = GraphBuilder(self.model, Sweep(self._paths, sources))
        return builder.build(ids, names, self._logits(recording, ids[:, None]), bias, cap)

    def _gather(self, sources: Sources, needed: int, job: str, remedy: str) -> None:
        patterns = sum(layer.pattern.nbytes for layer in sources.recording.layers)
        mixers = patterns * self.model.config.num_attention_heads  # at most
        require_memory(needed + mixers + sources.vector_bytes(), self.model.device, job, remedy)
        sources.gather_vectors()

    def _logits(self, recording: Recording, ids: Tensor) -> Targets:
        """`ids` is [target, batch]."""
        at = (torch.arange(len(recording.last)), recording.last)
        vectors = recording.final_norm.back(self.unembeddings(ids), at)
        return Targets([self.model.n_layers] * len(ids), recording.last.expand(ids.shape), vectors)

    def _batches(self, encoded: list[list[int]], ids: list[list[int]]) -> list[list[int]]:
        """Prompts of like length, so that working memory does not grow with their number."""
        budget = BATCH_TOKENS // (4 if self.dictionary.cross_layer else 1)
        batches: list[list[int]] = []
        room = 0
        for i in sorted(range(len(encoded)), key=lambda i: (-len(ids[i]), -len(encoded[i]))):
            first = batches[-1][0] if batches else i
            if room == 0 or len(encoded[i]) > len(encoded[first]):
                batches.append([])
                room = max(1, budget // (len(encoded[i]) * -(-len(ids[i]) // 8)))
            batches[-1].append(i)
            room -= 1
        return batches


def _check_cap(max_features: int | None) -> None:
    if max_features is not None and max_features < 1:
        raise ValueError(f"max_features must be at least 1, or None for no cap: {max_features}.")
