"""Looking at a dictionary on ordinary text: what its features respond to, and what it misses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from circuit_audit.progress import track
from circuit_audit.tracing.forward import Recording, record
from circuit_audit.tracing.tracer import Tracer

Feature = tuple[int, int]  # layer, feature

BATCH_TOKENS = 640
CONTEXT = 6  # tokens shown before the one that a feature fires on


@dataclass(frozen=True)
class Card:
    """A feature's strongest examples, and which of the passages' tokens it promotes most."""

    layer: int
    feature: int
    examples: list[tuple[str, str, float]]  # the text before, the token, the activation
    promotes: list[str]
    density: float  # the share of tokens on which it is positive


def _recordings(tracer: Tracer, passages: Sequence[str]) -> Iterator[Recording]:
    encoded = sorted(map(tracer.encode, passages), key=len)
    size = max(1, BATCH_TOKENS // len(encoded[-1]))
    for first in track(range(0, len(encoded), size), "Reading passages"):
        yield record(tracer.model, encoded[first : first + size])


def logit_effects(tracer: Tracer, features: Sequence[Feature]) -> Tensor:
    """[feature, vocabulary]: each decoder read by the output head, up to a positive scale."""
    model, dictionary, vectors = tracer.model, tracer.dictionary, []
    for layer, feature in features:
        decoders = dictionary.decoders(layer, torch.tensor([feature], device=model.device))[0]
        if dictionary.write_hook == "mlp.hook_out" and model.architecture.mlp_post_norm:
            norms = [model.part(layer + i, "mlp_post_norm") for i in range(len(decoders))]
            decoders = decoders * torch.stack([model.gain(norm) for norm in norms])
        vectors.append(decoders.sum(0))
    summed = torch.stack(vectors)
    if isinstance(model.final_norm, torch.nn.LayerNorm):
        summed = summed - summed.mean(1, keepdim=True)
    return model.head(summed * model.gain(model.final_norm))


@torch.no_grad()
def feature_cards(
    tracer: Tracer, features: Sequence[Feature], passages: Sequence[str], top: int = 5
) -> dict[Feature, Card]:
    """A `Card` for each (layer, feature), from one pass over `passages`."""
    ordered, model = sorted(set(features)), tracer.model
    layers = {layer: [f for at, f in ordered if at == layer] for layer, _ in ordered}
    texts, peaks, places, positive, total = [], [], [], torch.zeros(len(ordered)), 0
    for recording in _recordings(tracer, passages):
        parts = [
            tracer.dictionary.activations(layer, recording.layers[layer])[..., wanted]
            for layer, wanted in layers.items()
        ]
        values = (torch.cat(parts, -1) * recording.traced[..., None]).float().cpu()
        peak, place = values.max(1)
        texts += recording.tokens.tolist()
        peaks.append(peak)
        places.append(place)
        positive, total = positive + (values > 0).sum((0, 1)), total + int(recording.traced.sum())
    best, where = torch.cat(peaks).sort(0, descending=True), torch.cat(places)
    # Over the whole vocabulary, rare tokens with outlying embeddings would top every list.
    seen = torch.tensor(sorted({token for ids in texts for token in ids[1:]}))
    promoted = seen[logit_effects(tracer, ordered).cpu()[:, seen].topk(min(top, len(seen))).indices]
    cards, decode = {}, model.tokenizer.decode
    for i, feature in enumerate(ordered):
        examples: dict[tuple[int, ...], tuple[str, str, float]] = {}
        for value, passage in zip(best.values[:, i].tolist(), best.indices[:, i], strict=True):
            if value <= 0 or len(examples) == top:
                break
            ids, at = texts[passage], int(where[passage, i])
            *before, token = context = ids[max(1, at - CONTEXT) : at + 1]
            examples.setdefault(tuple(context), (decode(before), decode(token), value))
        density = float(positive[i] / total)
        cards[feature] = Card(*feature, list(examples.values()), model.spell(promoted[i]), density)
    return cards


@torch.no_grad()
def unexplained_variance(tracer: Tracer, passages: Sequence[str]) -> pd.Series:
    """By layer: the squared error of the reconstruction over the variance of the MLP's output."""
    dictionary, model = tracer.dictionary, tracer.model
    errors, squares = torch.zeros(2, model.n_layers, dtype=torch.float64)
    sums, count = torch.zeros(model.n_layers, model.width, dtype=torch.float64), 0
    for recording in _recordings(tracer, passages):
        rebuilt = recording.embeddings.new_zeros(model.n_layers, *recording.embeddings.shape)
        for layer, seen in enumerate(recording.layers):
            written = dictionary.decode(layer, dictionary.activations(layer, seen))
            rebuilt[layer : layer + len(written)] += written
            real = seen.written(dictionary.write_hook)
            error = real - rebuilt[layer] - dictionary.baseline(layer, seen)
            real, error = (part[recording.traced].cpu().double() for part in (real, error))
            errors[layer] += error.square().sum()
            squares[layer] += real.square().sum()
            sums[layer] += real.sum(0)
        count += int(recording.traced.sum())
    shares = errors / (squares - sums.square().sum(1) / count)
    return pd.Series(shares.numpy(), name="unexplained variance").rename_axis("layer")
