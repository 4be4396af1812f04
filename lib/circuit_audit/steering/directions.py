"""From words to token ids, and from token ids to an edit of the residual stream."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from circuit_audit.models.model import Model
from circuit_audit.steering.lens import Lens

FORMS = ("centred", "plain")
RANK_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Words:
    spellings: dict[str, list[int]]  # the words that have a single-token spelling
    missing: list[str]  # the words that have none

    @property
    def ids(self) -> list[int]:
        return sorted({token for tokens in self.spellings.values() for token in tokens})


def single_tokens(model: Model, words: Sequence[str]) -> Words:
    """Try each word as given, in lower case and capitalised, with and without a leading space."""
    found = {}
    for word in words:
        cases = {word.strip(), word.strip().lower(), word.strip().capitalize()} - {""}
        tries = [space + case for case in cases for space in ("", " ")]
        encoded = [model.tokenizer.encode(text, add_special_tokens=False) for text in tries]
        found[word] = sorted({ids[0] for ids in encoded if len(ids) == 1})
    if not any(found.values()):
        raise ValueError(f"None of {list(words)} is a single token for {model.name}.")
    spellings = {word: ids for word, ids in found.items() if ids}
    return Words(spellings, [word for word in found if word not in spellings])


def output_vectors(model: Model, ids: Sequence[int], form: str = "centred") -> Tensor:
    """[token, width]. "plain" is the unembedding row; "centred" is what the readout really uses."""
    if form not in FORMS:
        raise ValueError(f"form must be one of {FORMS}, not {form!r}.")
    rows = model.head.weight[list(ids)].float()
    if form == "plain":
        return rows
    rows = (rows - model.head.weight.mean(0, dtype=torch.float32)) * model.gain(model.final_norm)
    centres = isinstance(model.final_norm, torch.nn.LayerNorm)
    return rows - rows.mean(1, keepdim=True) if centres else rows


def lens_directions(lens: Lens, vectors: Tensor, layers: Sequence[int]) -> Tensor:
    """[layer, token, width]: what `pull_back` gives, when a whole lens is already at hand."""
    return torch.stack([lens.transport(layer, vectors, backwards=True) for layer in layers])


@dataclass(frozen=True)
class Steer:
    """An edit at some layers: add `push` times the residual's norm, and remove `basis`."""

    layers: tuple[int, ...]
    push: Tensor  # [layer, width]
    basis: Tensor  # [layer, rank, width]: orthonormal or zero rows
    gauge: Tensor  # as much norm is removed as projecting out this basis would remove

    def __mul__(self, factor: float) -> "Steer":
        return replace(self, push=self.push * factor)

    def only(self, layer: int) -> "Steer":
        """This edit at one of its layers."""
        at = [self.layers.index(layer)]
        return Steer((layer,), self.push[at], self.basis[at], self.gauge[at])

    def matched_to(self, other: "Steer") -> "Steer":
        """This ablation, rescaled at each position to remove the norm that `other` would."""
        return replace(self, gauge=other.basis)


def amplify(layers: Sequence[int], directions: Tensor, alpha: float = 1.0) -> Steer:
    """Push along the mean of `directions` [layer, token, width], each scaled to length one."""
    mean = normalize(normalize(directions, dim=-1).mean(1), dim=-1)
    return Steer(tuple(layers), alpha * mean, directions[:, :0], directions[:, :0])


def ablate(layers: Sequence[int], directions: Tensor) -> Steer:
    """Project out all of `directions` [layer, token, width]."""
    # QR would invent a direction for each dependent vector.
    _, sizes, basis = torch.linalg.svd(normalize(directions, dim=-1).cpu(), full_matrices=False)
    basis = (basis * (sizes > RANK_TOLERANCE * sizes[:, :1])[..., None]).to(directions.device)
    return Steer(tuple(layers), torch.zeros_like(directions[:, 0]), basis, basis)
