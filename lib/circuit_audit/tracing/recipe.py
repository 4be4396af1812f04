"""Everything that determines a trained dictionary."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from circuit_audit.project import read_lines
from circuit_audit.settings import Settings, validate

HELD_OUT_EVERY = 20


class Recipe(Settings):
    cross_layer: bool
    width: int = Field(ge=8, le=65_536)  # features per layer
    active: int = Field(ge=1)  # of which this many fire on each token
    steps: int = Field(ge=1)  # per layer
    skip: bool  # a linear path beside the features
    text: str = "data/training-text.txt"  # one passage on each line
    tokens: int = Field(default=100_000, ge=256)  # at most this many are trained on
    seed: int = 0

    def passages(self) -> tuple[list[str], list[str]]:
        """The lines to train on, and those that are held out."""
        lines = read_lines(self.text)
        if len(lines) < HELD_OUT_EVERY:
            raise ValueError(
                f"{self.text} needs {HELD_OUT_EVERY} or more lines, a passage on each."
            )
        held_out = lines[::HELD_OUT_EVERY]
        unseen = set(held_out)
        return [line for line in lines if line not in unseen], held_out


RECIPES = {
    "per-layer": Recipe(cross_layer=False, width=2048, active=32, steps=180, skip=True),
    "cross-layer": Recipe(
        cross_layer=True, width=256, active=16, steps=250, skip=True, tokens=60_000
    ),
}


def recipe_for(kind: str, options: Mapping[str, Any]) -> Recipe:
    recipe = validate(RECIPES[kind].model_dump() | dict(options), Recipe, "`training`")
    if recipe.active > recipe.width:
        raise ValueError(f"`training`: active ({recipe.active}) is over width ({recipe.width}).")
    return recipe
