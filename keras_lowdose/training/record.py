"""What an unfinished run began with, so that it never goes on with anything else."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import InputError, first_line
from ..core.marks import STAMP
from ..core.staging import replacing
from ..models.recipe import Recipe, load_recipe, parse_recipe
from .checkpoint import State, load_state
from .muon import is_hidden_kernel
from .phase import rate_factor

RECORD_FILE = "run.json"
_MAY_CHANGE = {"learning_rate", "keep_coarse_px", "keep_coarse_passes", "keep_mean_px"}
"""The rate may be lowered after a NaN, and the others act only on the finished cascade."""


@dataclass(frozen=True)
class Record:
    """`facts` are the seed and digests of the data, the starting model and a user's own stage."""

    recipe: Recipe
    facts: dict[str, Any]

    def write(self, folder: Path) -> None:
        with replacing(folder / RECORD_FILE) as draft:
            fields = {"generator": STAMP, **self.recipe.model_dump(), **self.facts}
            draft.write_text(json.dumps(fields, indent=2))

    def differences(self, other: "Record", state: State) -> list[str]:
        """The settings that differ, but for those that make no difference to this run."""
        ours, theirs = (_effective(one.recipe, state) | one.facts for one in (self, other))
        return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]


def read_record(folder: Path, parent: Recipe | None) -> Record | None:
    """None where no run has begun. `parent` is the recipe of the model that the run fine-tunes.

    A recipe key that the record lacks did not exist then, so it has its default in `Recipe`.
    """
    path = folder / RECORD_FILE
    if not path.exists():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("generator") != STAMP:
            raise ValueError("another program wrote it")
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(
            f"{path} is not the record of a run ({first_line(error)}). Move {folder} away."
        ) from error
    settings = {key: fields.pop(key) for key in Recipe.model_fields if key in fields}
    if "learning_rate" in settings:
        return Record(parse_recipe(settings, str(path)), fields)
    unrecorded = (parent or load_recipe("default")).model_dump(include=_MAY_CHANGE)
    recipe = parse_recipe(unrecorded | settings, str(path))
    return Record(_with_saved_rate(recipe, load_state(folder), bool(parent)), fields)


def _with_saved_rate(recipe: Recipe, state: State, is_fine_tuning: bool) -> Recipe:
    """The first records left the rate out, but the optimiser holds that of its last step."""
    if not state.optimizer:
        return recipe
    done_then = state.done * (state.step - 1) / state.step
    factor = rate_factor(recipe, done_then) * (recipe.fine_tuning_share if is_fine_tuning else 1)
    _, last_rate, *_ = state.optimizer
    return load_recipe(recipe, learning_rate=float(f"{float(last_rate) / factor:.4g}"))


def _effective(recipe: Recipe, state: State) -> dict[str, Any]:
    settings = recipe.model_dump(exclude=_MAY_CHANGE) | {"first_width": recipe.width_of(1)}
    if not any(is_hidden_kernel(weight.shape) for weight in state.weights):
        del settings["optimizer"]  # Muon leaves all other weights to Adam
    return settings
