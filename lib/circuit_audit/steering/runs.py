"""Running a model under many edits at once: generating, reading layers, and scoring fixed text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from circuit_audit.models.hooks import Hooks
from circuit_audit.models.model import Model
from circuit_audit.progress import track
from circuit_audit.steering.directions import Steer

STEERED_POSITIONS = ("all", "not-first", "prompt", "answer")
GENERATION_TOKENS, SCORING_TOKENS = 16_384, 1_024  # per batch


@dataclass(frozen=True)
class Answer:
    prompt: list[int]
    ids: list[int]  # as generated, with the end token if one came
    text: str
    stop: str  # "end token" or "length"

    @property
    def tokens(self) -> list[int]:
        return self.prompt + self.ids


def chat_ids(model: Model, prompt: str) -> list[int]:
    """A user's turn and the assistant's cue, or plain text if the model has no chat template."""
    if not prompt.strip() or not model.tokenizer.chat_template:
        return model.encode(prompt.strip())
    turn = [{"role": "user", "content": prompt}]
    return model.encode(model.tokenizer.apply_chat_template(turn, add_generation_prompt=True))


class _Edits(Hooks):
    """One `Steer` for each row of a batch, applied wherever `mask` is set."""

    def __init__(self, model: Model, steers: Sequence[Steer | None], where: str) -> None:
        super().__init__()
        if where not in STEERED_POSITIONS:
            raise ValueError(f"Steered positions are one of {STEERED_POSITIONS}, not {where!r}.")
        self.where, self.rows = where, torch.arange(len(steers), device=model.device)
        given = [steer for steer in steers if steer is not None]
        if not given:
            return
        if any(steer.layers != given[0].layers for steer in given):
            raise ValueError("The edits of one call must use the same layers.")
        model.check_layers(given[0].layers)
        empty = given[0].basis[:, :0]
        idle = Steer(given[0].layers, torch.zeros_like(given[0].push), empty, empty)
        filled = [steer or idle for steer in steers]
        self.pushes = torch.stack([steer.push for steer in filled])
        self.basis, self.gauge = (  # [row, rank, layer, width]
            pad_sequence([getattr(s, name).transpose(0, 1) for s in filled], batch_first=True)
            for name in ("basis", "gauge")
        )
        for place, layer in enumerate(idle.layers):
            self.after(model.blocks[layer], partial(self._edit, place))

    def aim(self, positions: Tensor, prompt_lengths: Tensor | int) -> None:
        """Say which positions [row, position] the next forward pass holds."""
        in_prompt = positions < prompt_lengths
        masks = (positions >= 0, positions > 0, in_prompt, ~in_prompt)
        self.mask = masks[STEERED_POSITIONS.index(self.where)][..., None]

    def _edit(self, place: int, hidden: Tensor) -> Tensor:
        # One shared row fans out here, so the layers below the first edit run only once.
        h = hidden.float()
        change = h.norm(dim=-1, keepdim=True) * self.pushes[self.rows, place, None]
        if self.basis.shape[1]:
            basis, gauge = self.basis[self.rows, :, place], self.gauge[self.rows, :, place]
            direction = torch.nn.functional.normalize(h @ basis.mT, dim=-1) @ basis
            change = change - direction * (h @ gauge.mT).norm(dim=-1, keepdim=True)
        return (h + change * self.mask).to(hidden.dtype)


@torch.no_grad()
def generate(
    model: Model,
    prompts: Sequence[list[int]],
    steers: Sequence[Steer | None] | None = None,
    max_new: int = 60,
    where: str = "all",
) -> list[Answer]:
    """Greedy answers: the nth prompt under the nth edit, all in batches."""
    conditions = list(zip(prompts, steers or [None] * len(prompts), strict=True))
    longest, limit = max(map(len, prompts)) + max_new, model.config.max_position_embeddings
    if max_new < 1 or longest > limit:
        raise ValueError(f"max_new must be at least 1, and fit with the prompt in {limit} tokens.")
    size = max(1, GENERATION_TOKENS // longest)
    batches = [conditions[first : first + size] for first in range(0, len(conditions), size)]
    return [a for b in track(batches, "Generating") for a in _generate(model, b, max_new, where)]


def _generate(
    model: Model, conditions: list[tuple[list[int], Steer | None]], max_new: int, where: str
) -> list[Answer]:
    prompts, steers = zip(*conditions, strict=True)
    listed = model.network.generation_config.eos_token_id
    ends = {model.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])}
    tensors = [torch.tensor(ids, device=model.device) for ids in prompts]
    tokens = pad_sequence(tensors, True, model.start_token, padding_side="left")
    lengths = tokens.new_tensor([[len(ids)] for ids in prompts])
    positions = torch.arange(-tokens.shape[1], 0, device=model.device) + lengths
    visible, cache = positions >= 0, DynamicCache()
    written: list[list[int]] = [[] for _ in prompts]
    with _Edits(model, steers, where) as edits:
        for _ in range(max_new):
            edits.aim(positions, lengths[edits.rows])
            options = {"attention_mask": visible, "position_ids": positions.clamp(min=0)}
            output = model.decoder(tokens, past_key_values=cache, use_cache=True, **options)
            tokens = model.head(output.last_hidden_state[:, -1]).max(-1, keepdim=True).indices
            going = []
            for place, (row, [token]) in enumerate(
                zip(edits.rows.tolist(), tokens.tolist(), strict=True)
            ):
                written[row].append(token)
                going += [] if token in ends else [place]
            if not going:
                break
            if len(going) < len(tokens):
                cache.batch_select_indices(tokens.new_tensor(going))
            edits.rows, tokens, positions = (
                edits.rows[going],
                tokens[going],
                positions[going, -1:] + 1,
            )
            visible = torch.cat([visible[going], positions >= 0], 1)
    decode = partial(model.tokenizer.decode, skip_special_tokens=True)
    return [
        Answer(list(prompt), ids, decode(ids).strip(), "end token" if ids[-1] in ends else "length")
        for prompt, ids in zip(prompts, written, strict=True)
    ]


def _read(model: Model, answer: Answer, edits: _Edits) -> Tensor:
    tokens = torch.tensor([answer.tokens], device=model.device)
    edits.aim(torch.arange(tokens.shape[1], device=model.device)[None], len(answer.prompt))
    return model.decoder(tokens, use_cache=False).last_hidden_state


@torch.no_grad()
def residuals(
    model: Model, answer: Answer, steer: Steer | None = None, where: str = "all"
) -> Tensor:
    """[block, position, width]: each block's output on the prompt and answer, after any edit."""
    outputs: list[Tensor] = []
    with _Edits(model, [steer], where) as edits:
        for block in model.blocks:
            edits.after(block, outputs.append)
        _read(model, answer, edits)
    return torch.cat(outputs)


@torch.no_grad()
def log_probabilities(
    model: Model, answer: Answer, steers: Sequence[Steer | None], where: str = "all"
) -> Tensor:
    """[edit, answer token, vocabulary]: the output at each position that predicts the answer."""
    with _Edits(model, steers, where) as edits:
        final = _read(model, answer, edits)[:, len(answer.prompt) - 1 : -1]
    logits = model.soft_cap(model.head(final.contiguous())).float()
    return logits.log_softmax(-1).expand(len(steers), -1, -1)


def score(
    model: Model,
    answers: Sequence[Answer],
    steers: Sequence[Steer | None],
    watch: Mapping[str, Sequence[int]] | None = None,
    where: str = "all",
) -> pd.DataFrame:
    """Every edit on every fixed text, in nats per answer token.

    `kl` is the divergence from the unsteered model, `likelihood` the answer's log-probability, and
    each `watch` column the mean change in log-probability of those tokens.
    """
    tables = []
    for number, answer in enumerate(track(answers, "Scoring")):
        [clean] = log_probabilities(model, answer, [None])
        weights, size = clean.exp().flatten(), max(1, SCORING_TOKENS // len(answer.tokens))
        for first in range(0, len(steers), size):
            steered = log_probabilities(model, answer, steers[first : first + size], where)
            columns = {
                "likelihood": steered[:, range(len(answer.ids)), answer.ids].mean(1),
                "kl": ((clean - steered).flatten(1) @ weights / len(answer.ids)).clamp(min=0),
            }
            for name, ids in (watch or {}).items():
                columns[name] = (steered[..., ids] - clean[:, ids]).mean((1, 2))
            table = pd.DataFrame({name: values.tolist() for name, values in columns.items()})
            tables.append(table.assign(text=number, steer=range(first, first + len(table))))
    return pd.concat(tables, ignore_index=True)
