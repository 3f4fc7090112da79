"""What a manifest says of each scan, and how that follows a tree that has changed."""

from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel

from ..scans.formats.names import volume_stem
from .fingerprints import Fingerprint, files_under, fingerprint
from .members import Item, name_of

Status = Literal["done", "failed", "skipped", "unfinished"]


class Record(BaseModel):
    """One scan. `source` and `partner` are relative to IN, and `result` to OUT."""

    source: str
    partner: str | None = None
    """The phase or imaginary part that was denoised with it. `read` names any others too."""
    result: str | None = None
    status: Status = "unfinished"
    error: str | None = None
    """Why it failed or was skipped."""
    settings: dict[str, Any] = {}
    noise: list[dict[str, Any]] = []
    skipped: list[tuple[str, str]] = []
    """Files in its folder that were left out, each with the reason."""
    tree: str = ""
    """The way from OUT to IN."""
    turn: int | None = None
    """Its place in the order in which shards share the scans."""
    read: Fingerprint = Fingerprint()
    written: Fingerprint = Fingerprint()
    """Kept through a later failure, since the files then stay."""
    coming: dict[str, str] = {}
    """The digests of the drafts that a run was about to put in place."""

    def changed(self, **fields: Any) -> "Record":
        return self.model_copy(update=fields)

    def confirmed(self, out: Path) -> "Record":
        """With those drafts counted as written that a killed run did put in place."""
        # The first manifests noted a coming name under `written`, with no digest.
        blank = [name for name, digest in self.written.files.items() if not digest]
        if not (self.coming or blank):
            return self
        there = fingerprint(files_under(out, [*self.coming, *blank]))
        placed = [name for name, digest in there.files.items() if self.coming.get(name) == digest]
        written = self.written.without(blank) | there.only([*placed, *blank])
        return self.changed(written=written, coming={})


def hand_over(records: dict[str, Record], items: list[Item]) -> None:
    """Give each item the results of its sources, where those were recorded under another scan.

    That is so once the rest of a series has arrived, or a phase has found another magnitude.
    """
    readers = {source: name for name, record in records.items() for source in record.read.files}
    owners = {}
    for item in items:
        for source, result in _places(item):
            owners[source] = name_of(item)
            if readers.get(source, name_of(item)) != name_of(item):
                names = records[readers[source]].written.files
                own = [name for name in names if _stem(name) == _stem(result)]
                _move(records, own, readers[source], name_of(item))
    for source, owner in owners.items():
        if source != owner and source in records:
            _move(records, list(records[source].written.files), source, owner)
            del records[source]
    _hand_over_places(records, items)


def _hand_over_places(records: dict[str, Record], items: list[Item]) -> None:
    """A scan whose result's name is now another's, as a zip's once it is unpacked, is done anew."""
    owners = {str(member.result): name_of(item) for item in items for member in item}
    for giver in records.keys() & owners.values():
        for place in records[giver].written.files:
            if owners.get(place, giver) != giver:
                _move(records, [place], giver, owners[place])
                records[giver] = records[giver].changed(status="unfinished")


def _places(item: Item) -> list[tuple[str, str]]:
    """Each source under IN, with the result that it has, or would have by itself."""
    places = [(member.source, member.result) for member in item]
    places += [(folder, folder) for member in item for folder in member.folders]
    return [(str(source), str(result)) for source, result in places]


def _stem(place: str) -> str:
    """What a volume file shares with its sidecars."""
    stem = volume_stem(place)
    is_sidecar = PurePosixPath(place).suffix in (".json", ".bval", ".bvec", ".raw")
    return stem.rpartition(".")[0] if is_sidecar else stem


def _move(records: dict[str, Record], names: list[str], giver: str, taker: str) -> None:
    if not names:
        return
    old = records[giver]
    new = records.get(taker) or Record(source=taker)
    records[giver] = old.changed(written=old.written.without(names))
    written = new.written | old.written.only(names)
    records[taker] = new.changed(
        status="unfinished", written=written, tree=old.tree, settings=old.settings
    )
