"""The files that describe a volume file."""

import json
from pathlib import Path
from typing import Any

from ..core.errors import InputError, first_line
from . import bids
from .formats.names import volume_stem

_EXTENSIONS = (".json", ".bval", ".bvec")

Sidecars = dict[str, list[Path]]
"""For each sidecar of a result, by name, the files that it comes from, the most general first."""


def sidecars_of(source: Path, result_name: str) -> Sidecars:
    stem, name = volume_stem(result_name), bids.name_of(source)
    if name is None:
        own = volume_stem(source.name)
        beside = {stem + end: source.with_name(own + end) for end in _EXTENSIONS}
        return {result: [file] for result, file in beside.items() if file.is_file()}
    found = {stem + end: bids.inherited(source, name, name.suffix, end) for end in _EXTENSIONS}
    for table in {"bold": ["events"], "asl": ["aslcontext"]}.get(name.suffix, []):
        result = f"{stem.removesuffix(name.suffix)}{table}.tsv"
        found[result] = bids.inherited(source, name, table, ".tsv")
    return {result: files for result, files in found.items() if files or result.endswith(".json")}


def modality_of(sidecars: Sidecars) -> str:
    """As dcm2niix records it. A sidecar that cannot be read says nothing."""
    files = [file for files in sidecars.values() for file in files if file.suffix == ".json"]
    try:
        return str(merged_fields(files).get("Modality", ""))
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
