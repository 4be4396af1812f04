"""A language model and its tokenizer, with the parts that tracing and steering reach for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from circuit_audit.models.architectures import architecture_of


class Model:
    """A Hugging Face network of a supported architecture. Make one with `load_model`."""

    def __init__(
        self, network: Any, tokenizer: Any, name: str, revision: str, precision: str
    ) -> None:
        self.network, self.tokenizer = network, tokenizer
        self.name, self.revision, self.precision = name, revision, precision
        self.identity = [revision, precision, network.config.model_type]  # for cache keys
        self.architecture = architecture_of(network.config.model_type, name)
        self.config = network.config.get_text_config()
        self.decoder = network.get_submodule(self.architecture.decoder)
        self.blocks = self.decoder.get_submodule(self.architecture.blocks)
        self.final_norm = self.decoder.get_submodule(self.architecture.final_norm)
        self.head = network.get_output_embeddings()
        self.n_layers: int = len(self.blocks)
        self.width: int = self.config.hidden_size
        self.device: torch.device = self.head.weight.device
        self.dtype: torch.dtype = self.head.weight.dtype
        # An instruct model's BOS may open a chat turn, which derails plain text.
        end_of_text = tokenizer.get_added_vocab().get("<|endoftext|>")
        candidates = (end_of_text, tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
        self.start_token: int = next(token for token in candidates if token is not None)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {self.n_layers} layers, width {self.width}, {self.precision})"

    def check_layers(self, layers: Sequence[int]) -> None:
        if not len(layers) or len(set(layers)) < len(layers):
            raise ValueError(f"Give at least one layer, and none twice: {list(layers)}.")
        for layer in layers:
            if not 0 <= layer < self.n_layers:
                last = self.n_layers - 1
                raise ValueError(f"Layer {layer} is out of range: {self.name} has 0 to {last}.")

    def part(self, layer: int, name: str) -> Any:
        """A block's module by its name in `Architecture`, or None if the block has none."""
        path = getattr(self.architecture, name)
        return self.blocks[layer].get_submodule(path) if path else None

    def weight(self, layer: int, name: str) -> Tensor:
        """A projection's matrix as [outputs, inputs]."""
        module = self.part(layer, name)
        return module.weight.T if isinstance(module, Conv1D) else module.weight

    def gain(self, norm: nn.Module) -> Tensor:
        return norm.get_parameter("weight") + self.architecture.gain_offset

    def soft_cap(self, logits: Tensor) -> Tensor:
        # Gemma 3's multimodal wrapper has no cap, so this reads the outer config.
        cap = getattr(self.network.config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    def encode(self, prompt: str | Sequence[int] | Tensor) -> list[int]:
        """Token ids. Text gets a throwaway token at position 0; ids are taken as they are."""
        if isinstance(prompt, str):
            ids = self.tokenizer.encode(prompt, add_special_tokens=False)
            if ids[:1] != [self.start_token]:
                ids = [self.start_token, *ids]
        else:
            ids = [int(token) for token in prompt]
        if len(ids) < 2:
            raise ValueError(f"The prompt {prompt!r} is empty: it needs at least one token.")
        if not 0 <= min(ids) <= max(ids) < self.config.vocab_size:
            raise ValueError(f"Token ids must lie in 0 to {self.config.vocab_size - 1}.")
        if len(ids) > self.config.max_position_embeddings:
            raise ValueError(
                f"The prompt has {len(ids)} tokens, and {self.name} reads at most "
                f"{self.config.max_position_embeddings}."
            )
        return ids

    def first_token(self, text: str) -> int:
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        if not ids:
            raise ValueError(f"The target {text!r} has no tokens.")
        return int(ids[0])

    def spell(self, ids: Sequence[int] | Tensor) -> list[str]:
        """Each token's text."""
        return [self.tokenizer.decode([int(token)]) for token in ids]
