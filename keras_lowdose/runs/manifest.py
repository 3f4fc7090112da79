"""The record of a cohort: what became of each scan, and what a later run may rely on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ..core.errors import InputError, first_line
from ..core.results import Result, cell
from ..core.staging import STAMP, locked
from ..core.tables import Table
from .fingerprints import Fingerprint, files_under
from .plan import Plan

MANIFEST_FILE = "lowdose-manifest.json"
_JOURNAL_FILE = ".lowdose-journal"
_VERSION = 1

Status = Literal["done", "failed", "skipped", "unfinished"]


class Record(BaseModel):
    """One scan. `source` and `partner` are relative to IN, and `result` to OUT."""

    source: str
    partner: str | None = None
    """The phase or imaginary part that was denoised with it."""
    result: str | None = None
    status: Status
    error: str | None = None
    """Why it failed or was skipped."""
    settings: dict[str, Any] = {}
    noise: list[dict[str, Any]] = []
    skipped: list[tuple[str, str]] = []
    """Files in its folder that were left out, each with the reason."""
    tree: str = ""
    """The way from OUT to IN."""
    read: Fingerprint = Fingerprint()
    written: Fingerprint = Fingerprint()
    """Kept through a later failure, since the files then stay."""


@dataclass(frozen=True)
class CohortScan(Result):
    source: str
    result: str | None
    status: Literal["done", "unchanged", "failed"]
    noise: list[dict[str, Any]]
    error: str | None


@dataclass(frozen=True)
class Cohort(Result):
    """What one run did. A scan that failed raises nothing: look at `failed`."""

    scans: list[CohortScan]
    skipped: list[tuple[str, str]]
    settings: dict[str, Any]
    manifest: Path
    device: str = ""

    @property
    def failed(self) -> list[CohortScan]:
        return [scan for scan in self.scans if scan.status == "failed"]

    def tables(self) -> list[Table]:
        body = [[s.source, s.status, s.error or cell(s.noise)] for s in self.scans]
        return [Table("", f"See {self.manifest}", ["source", "status", "noise or error"], body)]


class Manifest:
    """Each record goes to a journal at once, so that a kill loses none and no scan costs more."""

    def __init__(self, out: Path) -> None:
        self.path, self._journal = out / MANIFEST_FILE, out / _JOURNAL_FILE
        self.skipped: list[tuple[str, str]] = []
        self.records = {record.source: record for record in self._load()}

    def begin(self, plan: Plan) -> None:
        """Forget scans that have left the tree, unless their results are still here."""
        self.skipped, out = plan.skipped, self.path.parent
        planned = {str(item[0].source) for item in plan.items}
        self.records = {
            source: record
            for source, record in self.records.items()
            if source in planned or files_under(out, record.written.files)
        }

    def add(self, record: Record) -> None:
        if record == self.records.get(record.source):
            return
        self.records[record.source] = record
        with self._journal.open("a") as stream:
            stream.write("\n" + json.dumps(record.model_dump()))

    def _load(self) -> Iterator[Record]:
        if self.path.exists():
            try:
                stored = json.loads(self.path.read_bytes())
                if stored["generator"] != STAMP or stored["version"] > _VERSION:
                    raise ValueError("another program or a later release wrote it")
                yield from map(Record.model_validate, stored["scans"])
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(
                    f"{self.path} is not a manifest that this release reads "
                    f"({first_line(error)}). Move it, or write elsewhere."
                ) from error
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else []:
            try:
                yield Record.model_validate(json.loads(line))
            except ValueError:  # cut short by a kill
                continue

    def _save(self, draft: Path) -> None:
        records = [record for _, record in sorted(self.records.items())]
        if self.path.exists() or any(record.status != "skipped" for record in records):
            stored = {
                "generator": STAMP,
                "version": _VERSION,
                "scans": [record.model_dump() for record in records],
                "skipped": [{"source": name, "reason": reason} for name, reason in self.skipped],
            }
            text = json.dumps(stored, indent=1) + "\n"
            if not self.path.exists() or self.path.read_bytes() != text.encode():
                draft.write_bytes(text.encode())
                draft.replace(self.path)
        self._journal.unlink(missing_ok=True)


@contextmanager
def open_manifest(out: Path) -> Iterator[Manifest]:
    """Keep other runs out of the tree, and save the manifest however the block ends."""
    with locked(out / MANIFEST_FILE) as holder:
        manifest = Manifest(out)
        try:
            yield manifest
        finally:
            manifest._save(holder / MANIFEST_FILE)
