"""The files that describe a volume file."""

import json
from pathlib import Path
from typing import Any

from ..core.errors import InputError, first_line
from ..core.marks import is_marked
from . import bids
from .formats.names import volume_stem

_EXTENSIONS = (".json", ".bval", ".bvec")
_EVENTS = [("events", ".tsv"), ("events", ".json")]
_TABLES = {"bold": _EVENTS, "cbv": _EVENTS, "asl": [("aslcontext", ".tsv")]}
"""In BIDS, what else belongs to a scan, by its suffix."""

Sidecars = dict[str, list[Path]]
"""For each sidecar of a result, by name, the files that it comes from, the most general first."""


def sidecars_of(source: Path, result_name: str) -> Sidecars:
    stem, name = volume_stem(result_name), bids.name_of(source)
    if name is None:
        own = volume_stem(source.name)
        beside = {stem + end: source.with_name(own + end) for end in _EXTENSIONS}
        return {result: [file] for result, file in beside.items() if _is_sidecar(file)}
    found = {f"{stem}.json": bids.inherited(source, name, name.suffix, ".json")}
    tables = [(name.suffix, ".bval"), (name.suffix, ".bvec"), *_TABLES.get(name.suffix, [])]
    for suffix, extension in tables:
        files = bids.inherited(source, name, suffix, extension)
        if files and (table := bids.Name.parse(files[-1].name)):
            found[bids.table_name(table, bids.Name.parse(result_name) or name)] = files
    return found


def files_of(sidecars: Sidecars) -> list[Path]:
    return [file for files in sidecars.values() for file in files]


def _is_sidecar(file: Path) -> bool:
    """Our own figures may have been saved under a scan's name."""
    return file.is_file() and not is_marked(file)


def own_fields(sidecars: Sidecars) -> dict[str, Any]:
    """Those of the scan's JSON sidecar, which comes first."""
    files = next((files for name, files in sidecars.items() if name.endswith(".json")), [])
    return merged_fields(files)


def modality_of(sidecars: Sidecars) -> str:
    """As dcm2niix records it. A sidecar that cannot be read says nothing."""
    try:
        return str(own_fields(sidecars).get("Modality", ""))
    except InputError:
        return ""


def merged_fields(files: list[Path]) -> dict[str, Any]:
    """The fields of JSON files, where a later file's take the place of an earlier one's."""
    fields: dict[str, Any] = {}
    for file in files:
        try:
            fields = {**fields, **json.loads(file.read_bytes())}
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{file} is not a JSON object ({first_line(error)}). Repair or remove it."
            ) from error
    return fields
