"""The sidecars that go along to a result."""

import json
from pathlib import PurePosixPath
from typing import Any

from ..scans import bids
from ..scans.sidecars import merged_fields
from .sources import Source


def sidecar_contents(source: Source, label: str) -> dict[PurePosixPath, bytes]:
    """By their places under OUT. They are copies, but in BIDS what is inherited is gathered."""
    name, contents = bids.name_of(source.path), {}
    for result, files in source.sidecars.items():
        if name and result.endswith(".json"):
            fields = merged_fields(files)
            if result.endswith(f"_{name.suffix}.json"):
                fields = _of_derivative(fields, label)
            contents[source.member.home / result] = (json.dumps(fields, indent=2) + "\n").encode()
        else:
            contents[source.member.home / result] = files[-1].read_bytes()
    return contents


def _of_derivative(fields: dict[str, Any], label: str) -> dict[str, Any]:
    description = f"{fields.get('Description', '')} {label.capitalize()} by keras-lowdose."
    fields = {"SkullStripped": False} | fields | {"Description": description.strip()}
    given = fields.pop("IntendedFor", [])
    targets = [_result_of(path, label) for path in (given if isinstance(given, list) else [given])]
    if targets := [target for target in targets if target]:
        fields["IntendedFor"] = targets if isinstance(given, list) else targets[0]
    return fields


def _result_of(path: object, label: str) -> str | None:
    """A scan's path or BIDS URI as that of its result, if it has one in this dataset."""
    folder, slash, file = str(path).rpartition("/")
    name, is_elsewhere = bids.Name.parse(file), ":" in folder.removeprefix("bids::")
    if name is None or is_elsewhere or bids.reason_to_skip(name, "MR"):
        return None
    return folder + slash + bids.derived_name(name, label)
