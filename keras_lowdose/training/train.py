"""Train a cascade and write it as a model folder."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..cascade.model import join_stages, stages_of
from ..core.errors import InputError
from ..core.progress import Progress, silent
from ..core.staging import check_output, is_stamped, staged
from ..core.types import StrPath
from ..models import folder as layout
from ..models.folder import ModelFolder
from ..models.recipe import Recipe, load_recipe
from ..scans.pairs import Sources, as_list, find_pairs, paths_of
from .command import command_line, new_card
from .history import write_plot, write_table
from .onnx_file import write_onnx
from .run import Options, Trained, training_run

_FILES = {
    layout.KERAS_FILE,
    layout.ONNX_FILE,
    layout.CARD_FILE,
    layout.HISTORY_FILE,
    layout.PLOT_FILE,
}


def train(
    low: Sources | None,
    full: Sources,
    out: StrPath,
    *,
    recipe: str | Path | Recipe | None = None,
    minutes: float | None = None,
    init: StrPath | None = None,
    resume: bool = False,
    validate: Sequence[str] = (),
    seed: int = 0,
    notes: StrPath | None = None,
    record_paths: bool = False,
    tensorboard: StrPath | None = None,
    overwrite: bool = False,
    assume_hu: bool = False,
    strategy: Any = None,
    progress: Progress = silent,
    began: float | None = None,
) -> dict[str, Any] | None:
    """`lowdose train`: write a model folder at `out` and return its card.

    `low` and `full` are each a path, a `Scan`, an array [slice, row, column] in HU, or a list of
    these. `strategy` is a tf.distribute strategy, by default every GPU or the machines in
    TF_CONFIG, of which only the chief writes and returns. `minutes` counts from `began`, a
    time.monotonic(), by default from now. docs/training.md describes the rest.
    """
    began, out = began or time.monotonic(), Path(out)
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes must be above 0; got {minutes}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"--seed must be from 0 to {2**31 - 1}; got {seed}.")
    parent = None if init is None else ModelFolder.open(None if init == "shipped" else init)
    chosen = _choose_recipe(recipe, parent)
    inputs = paths_of(low, full) + ([parent.path] if parent else [])
    check_output(out, overwrite=overwrite, inputs=inputs, folder=True, is_result=_is_model_file)

    paths: dict[str, list[Any]] = {
        "low": as_list(low),
        "full": as_list(full),
        "out": [out],
        "recipe": [recipe],
    }
    paths |= {"init": [init], "notes": [notes], "validate": list(validate)}
    command = command_line(paths, {"minutes": minutes, "seed": seed}, record_paths)
    card = new_card(out.resolve().name, command, chosen, Path(notes) if notes else None)

    pairs = find_pairs(low, full, assume_hu=assume_hu, progress=progress)
    board = None if tensorboard is None else Path(tensorboard)
    options = Options(
        minutes, began, parent, validate, seed, resume, overwrite, board, strategy, progress
    )
    with training_run(pairs, chosen, out, inputs, options) as trained:
        if trained is None:
            return None
        card |= trained.card_fields | (
            {"initialised_from": parent.card.to_dict()} if parent else {}
        )
        # Hours have passed, and `out` may have come to hold something else.
        check_output(out, overwrite=overwrite, folder=True, is_result=_is_model_file)
        _write_folder(trained, chosen, card, out)
    return card


def _choose_recipe(recipe: str | Path | Recipe | None, parent: ModelFolder | None) -> Recipe:
    inherited = parent and parent.card.recipe
    chosen = load_recipe(recipe or inherited or "default")
    if inherited and inherited.architecture != chosen.architecture:
        raise InputError(
            "The recipe and the --init model differ in network, stages, width, first_width, "
            "depth or stack. Leave out --recipe to take the model's own."
        )
    return chosen


def _is_model_file(path: Path) -> bool:
    return path.name in _FILES and is_stamped(path.with_name(layout.CARD_FILE))


def _write_folder(trained: Trained, recipe: Recipe, card: dict[str, Any], out: Path) -> None:
    with staged(out) as draft:
        draft.mkdir()
        trained.cascade.save(draft / layout.KERAS_FILE)
        every_stage = join_stages(stages_of(trained.cascade), recipe, every_stage=True)
        write_onnx(every_stage, draft / layout.ONNX_FILE, card, blend=None)
        (draft / layout.CARD_FILE).write_text(json.dumps(card, indent=2) + "\n")
        write_table(trained.history, draft / layout.HISTORY_FILE)
        write_plot(trained.history, draft / layout.PLOT_FILE)
