"""The sidecars that go along to a result."""

import json
import os
import shutil
from pathlib import Path

from ..core.locks import locked
from ..scans import bids
from ..scans.sidecars import Sidecars, merged_fields
from .manifest import MANIFEST_FILE


def write_sidecars(sidecars: Sidecars, source: Path, folder: Path, label: str) -> None:
    """Copy them. In BIDS, what a scan inherits is gathered, with the fields of a derivative."""
    for name, files in sidecars.items():
        if name.endswith(".json") and bids.name_of(source):
            fields = {"SkullStripped": False} | merged_fields(files)
            earlier = fields.get("Description", "")
            fields["Description"] = f"{earlier} {label.capitalize()} by keras-lowdose.".strip()
            fields.pop("IntendedFor", None)  # it names files of the source's dataset
            (folder / name).write_text(json.dumps(fields, indent=2) + "\n")
        else:
            shutil.copyfile(files[-1], folder / name)


def describe_dataset(out: Path, label: str) -> None:
    """Users add to these files, so they are written only once."""
    texts = {bids.DESCRIPTION_FILE: bids.description(label), ".bidsignore": f"{MANIFEST_FILE}\n"}
    for name, text in texts.items():
        if not os.path.lexists(out / name):
            with locked(out / name, wait_s=60) as holder:  # another shard may be as far
                (holder / name).write_text(text)
                (holder / name).replace(out / name)
