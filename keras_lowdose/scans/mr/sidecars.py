"""What a volume file's name and sidecars say of its volumes, as BIDS and dcm2niix write them."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ..formats.names import volume_stem
from ..formats.volume_file import VolumeFile
from ..labels import Label
from ..sidecars import own_fields, sidecars_of

log = logging.getLogger(__name__)

_MAP_WORD = re.compile(
    r"(?<![a-z0-9])("
    r"(t1|t2|r1|r2)(star|rho|s)?[_ -]?map|(b0|b1|tb1|rb1|pd|m0|s0|mtr|mtv|mwf|chi|field)[_ -]?map"
    r"|fieldmaphz|e?adc|expadc|mtsat|t1rho|unit1|qsm|pdff|(?-i:FA|MD|UNI)"
    r")(?![a-z0-9])",
    re.IGNORECASE,
)
"""BIDS' suffixes for maps, and what DICOM's Image Type and people call them.

An MP2RAGE ratio (UNI) counts, because its dark values are no noise floor either.
"""
_NO_UNIT = ("", "arbitrary", "a.u.", "au", "n/a")


def labels_of(series: VolumeFile) -> list[Label]:
    """One for each volume. A sidecar that cannot be read is named, and says nothing."""
    found = sidecars_of(series.path, series.path.name)
    files = {Path(name).suffix: paths for name, paths in found.items() if paths}
    try:
        fields = own_fields(found)
    except InputError as error:
        log.warning("A sidecar is not used: %s", error)
        fields = {}
    map_of = _map_of(volume_stem(series.path.name), fields)
    settings: dict[str, Any] = {
        "echo_ms": 1000 * _number(fields, "EchoTime"),
        "inversion_ms": 1000 * _number(fields, "InversionTime"),
        "repetition_ms": 1000 * _number(fields, "RepetitionTime"),
        "flip_deg": _number(fields, "FlipAngle"),
    }
    labels = [replace(own, map_of=own.map_of or map_of, **settings) for own in series.labels]
    b_values = _table(files.get(".bval"), 1, series.volumes)
    directions = _table(files.get(".bvec"), 3, series.volumes).round(2)
    spin_labels = _spin_labels(files.get(".tsv"), series.volumes)
    return [
        replace(label, b_value=b, direction=tuple(direction) if b else (), spin_label=spin)
        for label, (b,), direction, spin in zip(
            labels, b_values.tolist(), directions.tolist(), spin_labels, strict=True
        )
    ]


def _map_of(stem: str, fields: dict[str, Any]) -> str:
    # In BIDS only the suffix says what an image is; `sub-ADC` or `acq-FA` do not.
    name = stem.rpartition("_")[2] if stem.startswith("sub-") else stem
    image_type = fields.get("ImageType")
    for text in (name, " ".join(map(str, image_type)) if isinstance(image_type, list) else ""):
        if word := _MAP_WORD.search(text):
            return word[0]
    units = str(fields.get("Units") or "")
    return "" if units.lower() in _NO_UNIT else units


def _number(fields: dict[str, Any], key: str) -> float:
    value = fields.get(key)
    return float(value) if isinstance(value, int | float) else 0.0


def _table(files: list[Path] | None, rows: int, volumes: int) -> Any:
    """A .bval or .bvec as [volume, row], or zeros."""
    try:
        if files:
            table = np.loadtxt(files[-1], ndmin=2)
            return (table.T if len(table) == rows else table).reshape(volumes, rows)
    except ValueError:
        log.warning("%s is not used: it does not list %d volume(s).", (files or [])[-1], volumes)
    return np.zeros((volumes, rows))


def _spin_labels(files: list[Path] | None, volumes: int) -> list[str]:
    """Control or label, from an aslcontext.tsv. They differ by 1%, which no image shows."""
    lines = files[-1].read_text(errors="replace").split() if files else []
    is_context = lines[:1] == ["volume_type"] and len(lines) == volumes + 1
    return lines[1:] if is_context else [""] * volumes
