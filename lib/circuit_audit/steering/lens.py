"""Reading a layer's residual stream as words, with the logit lens or a Jacobian lens."""

import re
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError

import pandas as pd
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

from circuit_audit.models.model import Model


@dataclass(frozen=True)
class Lens:
    """`Lens(model)` is the logit lens. With `matrices`, a residual is transported first."""

    model: Model
    matrices: dict[int, Tensor] | None = None
    n_prompts: int = 0
    agreement: pd.Series | None = None  # by layer: the cosine between fits on two halves
    inputs: tuple[Path, ...] = ()  # the local file that it came from

    @property
    def layers(self) -> list[int]:
        """Those that it can read. The last needs no transport, so both lenses agree there."""
        last = self.model.n_layers - 1
        return [*(range(last) if self.matrices is None else sorted(self.matrices)), last]

    def transport(self, layer: int, vectors: Tensor, backwards: bool = False) -> Tensor:
        """`J @ vector` for each vector, or backwards `vector @ J`."""
        self.model.check_layers([layer])
        if layer not in self.layers:
            raise ValueError(f"The lens has no layer {layer}; its lowest is {self.layers[0]}.")
        if self.matrices is None or layer not in self.matrices:
            return vectors.float()
        return vectors.float() @ (self.matrices[layer] if backwards else self.matrices[layer].T)

    def logits(self, layer: int, residual: Tensor) -> Tensor:
        """[..., width] to [..., vocabulary]"""
        model = self.model
        moved = self.transport(layer, residual).to(model.dtype)
        return model.soft_cap(model.head(model.final_norm(moved))).float()

    def read(self, residuals: Tensor) -> Tensor:
        """[block, width] at one position to [layer in `layers`, vocabulary]."""
        return torch.stack([self.logits(layer, residuals[layer]) for layer in self.layers]).cpu()


def rank(logits: Tensor, ids: Tensor | int) -> Tensor:
    """One plus the number of larger logits. `ids` has one token for each vector of logits."""
    ids = torch.as_tensor(ids, device=logits.device).expand(logits.shape[:-1])
    return 1 + (logits > logits.gather(-1, ids[..., None])).sum(-1)


def load_lens(model: Model, source: str | Path) -> Lens:
    """A lens in jacobian-lens's format, from a file or the hub (`owner/repo/path.pt@revision`)."""
    path = Path(source)
    if not path.is_file():
        if not (match := re.fullmatch(r"([\w.-]+/[\w.-]+)/([^@]+)(?:@(.+))?", str(source))):
            raise FileNotFoundError(f"The lens {source} is neither a file nor owner/repo/path.pt.")
        path = Path(hf_hub_download(match[1], match[2], revision=match[3]))
    try:
        saved = torch.load(path, map_location=model.device, weights_only=True)
    except (UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"The lens {source} is not a file of plain weights.") from error
    if not isinstance(saved, dict) or not {"J", "n_prompts"} <= set(saved):
        raise ValueError(f"{source} is not a finished lens: it lacks `J` or `n_prompts`.")
    matrices = {int(layer): matrix.float() for layer, matrix in saved["J"].items()}
    shapes = {tuple(matrix.shape) for matrix in matrices.values()}
    if shapes != {(model.width, model.width)} or max(matrices) >= model.n_layers - 1:
        raise ValueError(
            f"The lens {source} has shapes {shapes} for layers {sorted(matrices)}, but "
            f"{model.name} has width {model.width} and layers 0 to {model.n_layers - 2}."
        )
    # The format has no required model name, so check wherever one is customarily kept.
    provenance = saved.get("provenance") if isinstance(saved.get("provenance"), dict) else {}
    keys = ("model", "model_id", "model_name", "hf_model_name", "hf_id")
    names = [record[k] for record in (saved, provenance or {}) for k in keys if k in record]
    for name in names or re.findall(r"(.+)_jacobian_lens", path.name):
        if Path(str(name)).name.lower() != Path(model.name).name.lower():
            raise ValueError(f"The lens {source} was recorded for {name}, not {model.name}.")
    return Lens(model, matrices, int(saved["n_prompts"]), inputs=(path,) * (path == Path(source)))
