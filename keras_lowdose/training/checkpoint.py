"""The state of a run between kills: one .npz file, replaced atomically."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, first_line
from ..core.staging import replacing
from ..core.types import Array

CHECKPOINT_FILE = "checkpoint.npz"
CHECKPOINT_VERSION = 1


@dataclass
class State:
    """Where a run stands. `done` is the share of the current phase that is behind it."""

    phase: int = 0
    step: int = 0
    done: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)
    optimizer: list[Array] = field(default_factory=list)


def save_state(folder: Path, state: State) -> None:
    header: dict[str, Any] = asdict(state) | {"version": CHECKPOINT_VERSION}
    arrays: dict[str, Any] = {}
    for group in ("weights", "optimizer"):
        arrays |= {f"{group}_{index}": value for index, value in enumerate(header[group])}
        header[group] = len(header[group])
    with replacing(folder / CHECKPOINT_FILE) as draft, draft.open("wb") as stream:
        np.savez(stream, header=json.dumps(header), **arrays)


def load_state(folder: Path) -> State:
    """The saved state, or that of a run that has not begun."""
    path = folder / CHECKPOINT_FILE
    if not path.exists():
        return State()
    try:
        with np.load(path) as arrays:
            header = json.loads(str(arrays["header"]))
            if header.pop("version") > CHECKPOINT_VERSION:
                raise ValueError("a later release wrote it")
            for group in ("weights", "optimizer"):
                header[group] = [arrays[f"{group}_{index}"] for index in range(header[group])]
        return State(**header)
    except Exception as error:  # numpy, zipfile and json each have their own kinds
        raise InputError(
            f"{path} cannot be resumed ({first_line(error)}). Start again with `overwrite=True`."
        ) from error
