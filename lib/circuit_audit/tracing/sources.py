"""Everything that writes into the residual stream of a recorded pass, laid out for the sweep.

Each position has the same run of *slots*. Per layer: its active features (padded to the busiest
position), its error, and its constants (biases, and the MLP's output at throwaway positions).
The last slot is the token's embedding.
"""

from itertools import accumulate

import torch
from torch import Tensor

from circuit_audit.models.kernels import linear
from circuit_audit.tracing.dictionaries import Dictionary, Neurons
from circuit_audit.tracing.forward import Recording


class Sources:
    def __init__(self, dictionary: Dictionary, recording: Recording) -> None:
        self.dictionary, self.recording = dictionary, recording
        # Every neuron is active, so one product with the layer's matrix beats gathering vectors.
        self.dense = isinstance(dictionary, Neurons)
        self.features: list[Tensor] = []  # per layer [batch, position, slot]
        self.values: list[Tensor] = []  # the same shape; zero in padding
        for layer, record in enumerate(recording.layers):
            values = dictionary.activations(layer, record) * recording.traced[..., None]
            features = torch.arange(dictionary.size, device=values.device).expand_as(values)
            if not self.dense:
                busiest = int(values.count_nonzero(-1).max())
                features = values.abs().topk(busiest, sorted=False).indices.sort().values
                values = values.gather(-1, features)
            self.features.append(features)
            self.values.append(values)
        self.starts = [0, *accumulate(values.shape[-1] + 2 for values in self.values)]
        self.n_slots = self.starts[-1] + 1
        self.vectors: list[Tensor] = []  # per layer [batch, position, slot in its span, width]

    def span(self, layer: int) -> slice:
        """The slots whose vectors are written at `layer`. It ends with the error and constants."""
        end = self.starts[layer + 1]
        if self.dense:
            return slice(end - 2, end)
        return slice(0 if self.dictionary.cross_layer else self.starts[layer], end)

    def vector_bytes(self) -> int:
        spans = [self.span(layer) for layer in range(len(self.values))]
        return self.recording.embeddings.nbytes * sum(span.stop - span.start for span in spans)

    def gather_vectors(self) -> None:
        """Fill `vectors`: the memory-hungry step, kept apart so that callers can check first."""
        dictionary, embeddings = self.dictionary, self.recording.embeddings
        batch, length, width = embeddings.shape
        spans = [self.span(layer) for layer in range(len(self.values))]
        self.vectors = [embeddings.new_zeros(batch, length, s.stop - s.start, width) for s in spans]
        traced = self.recording.traced[..., None]
        for layer, record in enumerate(self.recording.layers):
            vectors, real = self.vectors[layer], record.written(dictionary.write_hook)
            constant = dictionary.output_bias(layer)
            if not self.dense:
                self._gather_decoders(layer)
                unexplained = real - dictionary.baseline(layer, record)
                vectors[:, :, -2] = (unexplained - vectors.sum(2)) * traced
                real = unexplained + constant
                if dictionary.skips:
                    shift = record.reader(dictionary.read_hook)(torch.zeros_like(real))
                    through_skip = shift @ dictionary.skips[layer]
                    constant, real = constant + through_skip, real + through_skip
            vectors[:, :, -1] = torch.where(traced, constant, real)

    def _gather_decoders(self, layer: int) -> None:
        values = self.values[layer]
        used, places = self.features[layer].unique(return_inverse=True)
        for later, decoders in enumerate(self.dictionary.decoders(layer, used).unbind(1), layer):
            first = self.starts[layer] - self.span(later).start
            slots = self.vectors[later][:, :, first : first + values.shape[-1]]
            torch.mul(decoders[places], values[..., None], out=slots)

    def add_edges(self, layer: int, gradient: Tensor, edges: Tensor) -> None:
        """Dot `gradient` [target, batch, position, width] with all that `layer` writes."""
        n, batch, length, _ = gradient.shape
        vectors = self.vectors[layer][:, :length].flatten(0, 1)
        products = torch.bmm(gradient.flatten(1, 2).transpose(0, 1), vectors.mT)
        edges[..., self.span(layer)] += products.transpose(0, 1).view(n, batch, length, -1)
        if isinstance(self.dictionary, Neurons):
            products = linear(gradient, self.dictionary.model.weight(layer, "down").T)
            neurons = slice(self.starts[layer], self.starts[layer + 1] - 2)
            edges[..., neurons] = products.mul_(self.values[layer][:, :length])

    def errors(self, layer: int) -> Tensor:
        """[batch, position, width]: the real MLP's output minus the dictionary's."""
        return self.vectors[layer][:, :, -2]

    def error_slots(self) -> list[int]:
        return [end - 2 for end in self.starts[1:]]

    def active(self, prompt: int) -> tuple[Tensor, Tensor, Tensor]:
        """One prompt's features in order: sites [n, 3], activations, and flat (position, slot)."""
        sites, activations, columns = [], [], []
        for layer, values in enumerate(self.values):
            position, slot = values[prompt].nonzero().T
            feature = self.features[layer][prompt, position, slot]
            sites.append(torch.stack([torch.full_like(slot, layer), position, feature], 1))
            activations.append(values[prompt, position, slot])
            columns.append(position * self.n_slots + self.starts[layer] + slot)
        return torch.cat(sites), torch.cat(activations), torch.cat(columns)
