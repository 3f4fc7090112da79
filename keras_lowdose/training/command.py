"""What a new model's card says of its making, with no patient identifier or absolute path."""

import shlex
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..models.card import Card
from ..models.recipe import Recipe, is_preset_name, read_toml


def new_card(name: str, command: str, recipe: Recipe, notes_file: Path | None) -> Card:
    """The notes are the user's own texts, such as the data's credit; one called `name` names it."""
    notes = read_toml(notes_file) if notes_file else {}
    for key, value in notes.items():
        if not isinstance(value, str):
            raise InputError(f"{notes_file}: {key} must be text in quotes; got {value!r}.")
    return Card(name=notes.pop("name", name), command=command, notes=notes, recipe=recipe)


def command_line(
    paths: dict[str, list[Any]], numbers: dict[str, float | None], record_paths: bool
) -> str:
    """`lowdose train` with these options. Paths can name patients, so they are placeholders
    unless `record_paths` is set, and even then an absolute one is cut to its last name."""
    words = ["lowdose", "train"]
    for option, values in paths.items():
        for count, value in enumerate((v for v in values if v is not None), start=1):
            shown = option.upper() + (f"_{count}" if len(values) > 1 else "")
            is_ours = isinstance(value, str) and (is_preset_name(value) or value == "shipped")
            if is_ours or (record_paths and isinstance(value, str | Path)):
                shown = Path(value).name if Path(value).is_absolute() else Path(value).as_posix()
            words += [f"--{option}", shown]
    for option, number in numbers.items():
        words += [f"--{option}", f"{number:.10g}"] if number else []
    return shlex.join(words + ["--record-paths"] * record_paths)
