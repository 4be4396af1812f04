"""The backward sweep: carry targets down the frozen model by hand, and take edges on the way.

With attention patterns and norm scales held, the model is linear in the residual stream, so a
target is a gradient [position, width]. It starts at its own layer and never needs later positions.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from circuit_audit.models.kernels import linear
from circuit_audit.models.model import Model
from circuit_audit.tracing.sources import Sources

ROW_STEP = 64  # row counts are rounded up to this, because each new shape compiles a kernel


@dataclass(frozen=True)
class Targets:
    """Directions in the residual stream, highest layer first. Logits have layer `n_layers`."""

    layers: list[int]
    positions: Tensor  # [target, batch]
    vectors: Tensor  # [target, batch, width]


@dataclass(frozen=True)
class ValuePath:
    """One layer's attention without its pattern, with the norms' gains folded in."""

    to_heads: Tensor  # [heads * head width, width]
    from_values: Tensor  # [width, groups * head width]
    bias: Tensor | None  # what the layer writes whatever it reads


def value_path(model: Model, layer: int) -> ValuePath:
    norm, post_norm = model.part(layer, "attention_norm"), model.part(layer, "attention_post_norm")
    out, heads = model.weight(layer, "attention_out"), model.config.num_attention_heads
    groups = getattr(model.config, "num_key_value_heads", heads)
    n_values = out.shape[1] // heads * groups
    value = model.weight(layer, "value")[-n_values:] * model.gain(norm)
    if isinstance(norm, torch.nn.LayerNorm):
        value = value - value.mean(1, keepdim=True)
    # A pattern's rows sum to one, so a constant input passes through it unchanged.
    shift = getattr(norm, "bias", out.new_zeros(model.width))
    values = model.part(layer, "value")(shift[None])[0, -n_values:].view(groups, -1)
    shared = values.repeat_interleave(heads // groups, 0).view(1, -1)
    bias = model.part(layer, "attention_out")(shared)[0]
    if post_norm is not None:
        out, bias = out * model.gain(post_norm)[:, None], bias * model.gain(post_norm)
    return ValuePath(out.T.contiguous(), value.T.contiguous(), bias if bias.any() else None)


class Sweep:
    """Call with `Targets` for their edges: [target, batch, position, slot] in float32."""

    def __init__(self, paths: list[ValuePath], sources: Sources) -> None:
        self.paths, self.sources, self.recording = paths, sources, sources.recording
        self.heads = self.recording.layers[0].pattern.shape[1]
        self.head_width = paths[0].to_heads.shape[0] // self.heads
        self.groups = paths[0].from_values.shape[1] // self.head_width
        self.mixers = [self._mixer(layer) for layer in range(len(paths))]

    def _mixer(self, layer: int) -> Tensor:
        """The pattern and both scales as one matrix [batch, (key, group), (query, head)].

        Its zeros cost arithmetic, and save two transposed copies of the gradient per layer.
        """
        record = self.recording.layers[layer]
        pattern = record.pattern.permute(0, 3, 2, 1)  # [batch, key, query, head]
        if (scale := record.norms["attention_norm"].scale) is not None:
            pattern = pattern * scale[:, :, None]
        if (scale := record.norms["attention_post_norm"].scale) is not None:
            pattern = pattern * scale[:, None]
        identity = torch.eye(self.groups, dtype=pattern.dtype, device=pattern.device)
        member = identity.repeat_interleave(self.heads // self.groups, 1)
        return (pattern[:, :, None] * member[:, None]).flatten(3).flatten(1, 2)

    def __call__(self, targets: Targets) -> Tensor:
        count, batch, width = targets.vectors.shape
        length = int(targets.positions.max()) + 1
        per_target = batch * length
        flat = targets.vectors.new_zeros(_rounded(count * per_target), width)
        values = flat.new_zeros(len(flat), self.groups * self.head_width)
        gradient = flat[: count * per_target].view(count, batch, length, width)
        edges = flat.new_zeros(count, batch, length, self.sources.n_slots, dtype=torch.float32)
        indices = torch.arange(max(count, batch), device=flat.device)
        started = 0
        for layer in range(targets.layers[0], -1, -1):
            if started:
                rows = flat[: _rounded(started * per_target)]
                self._through_mlp(layer, rows, gradient[:started], edges[:started])
            if joining := targets.layers.count(layer):
                new = slice(started, started + joining)
                where = (indices[new, None], indices[:batch], targets.positions[new])
                gradient[where] = targets.vectors[new]
                started += joining
            if layer < len(self.paths):
                rows = flat[: _rounded(started * per_target)]
                self._through_attention(layer, rows, values, gradient[:started], edges[:started])
        edges[..., -1] = torch.linalg.vecdot(gradient, self.recording.embeddings[:, :length])
        return edges

    def _through_mlp(self, layer: int, rows: Tensor, gradient: Tensor, edges: Tensor) -> None:
        """`gradient` is a view of the start of `rows`, whose remainder is zero."""
        record, dictionary = self.recording.layers[layer], self.sources.dictionary
        at = (slice(None), slice(gradient.shape[2]))
        written = record.writer(dictionary.write_hook).back(gradient, at)
        self.sources.add_edges(layer, written, edges)
        if dictionary.skips:
            padded = rows if written is gradient else written.flatten(0, 2)
            read = linear(padded, dictionary.skips[layer])[: gradient.shape[:3].numel()]
            gradient += record.reader(dictionary.read_hook).back(read.view_as(gradient), at)

    def _through_attention(
        self, layer: int, rows: Tensor, values: Tensor, gradient: Tensor, edges: Tensor
    ) -> None:
        path, (count, batch, length, _) = self.paths[layer], gradient.shape
        if path.bias is not None:
            scale = self.recording.layers[layer].norms["attention_post_norm"].scale
            through = gradient @ path.bias * (1 if scale is None else scale[:, :length, 0])
            edges[..., self.sources.starts[layer + 1] - 1] += through
        used = count * batch * length
        heads = linear(rows, path.to_heads)[:used].view(count * batch, -1, self.head_width)
        mixer = self.mixers[layer][:, : length * self.groups, : length * self.heads]
        mixers = mixer.expand(count, -1, -1, -1).flatten(0, 1)
        torch.bmm(mixers, heads, out=values[:used].view(count * batch, -1, self.head_width))
        rows += linear(values[: len(rows)], path.from_values)


def _rounded(rows: int) -> int:
    return -(-rows // ROW_STEP) * ROW_STEP
