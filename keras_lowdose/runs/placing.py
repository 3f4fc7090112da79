"""Where a member's result is drafted, and which names under OUT it takes."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..core.digests import note_digests
from ..core.staging import Outputs
from ..scans import bids
from ..scans.formats.names import can_hold_a_map, companions, with_word
from .sources import Source

_DICOM_RESULT = re.compile(r"\d{5}\.dcm|\d{3}_series.*")


@dataclass(frozen=True)
class Placing:
    """All that is written into `holder` goes to the member's home under OUT."""

    source: Source
    holder: Path
    sidecars: dict[str, bytes]

    @property
    def draft(self) -> Path:
        """A draft's suffix picks the format, which a DICOM source's own name need not tell."""
        member = self.source.member
        if member.kind == "volume":
            return self.holder / member.result.name
        return self.holder / (".series.dcm" if member.kind == "dicom file" else ".series")

    def beside(self, word: str) -> Path:
        """A draft for one more volume file, such as a noise map."""
        path = with_word(self.draft, word)
        if name := bids.name_of(self.source.path):
            path = self.draft.with_name(bids.derived_name(name, word))
        return path if can_hold_a_map(path.name) else path.with_suffix(".nii.gz")

    def finish(self) -> dict[str, Path]:
        """Give the drafts their names. Returns each one by its coming place under OUT."""
        member = self.source.member
        if member.kind == "dicom among scans":
            for path in list(self.draft.iterdir()):
                path.rename(self.holder / path.name)
            self.draft.rmdir()
        else:
            self.draft.rename(self.holder / member.result.name)
        for name, content in self.sidecars.items():
            (self.holder / name).write_bytes(content)
        drafts = sorted(self.holder.glob("[!.]*"))
        for folder in filter(Path.is_dir, drafts):
            note_digests(folder)
        return {str(member.home / draft.name): draft for draft in drafts}


def claim_places(
    sources: list[Source],
    sidecars: dict[PurePosixPath, bytes],
    outputs: Outputs,
    out: Path,
    earlier: dict[str, str],
) -> list[Placing]:
    """`earlier` has the digest of each file or folder that an earlier run wrote for the scan.

    Those that the new result has no use for are claimed too, and so go.
    """
    homes = [source.member.home for source in sources]
    names = [_names_of(source, out) for source in sources]
    taken = {home / name for home, own in zip(homes, names, strict=True) for name in own}
    for place in {*sidecars, *map(PurePosixPath, earlier)} - taken:
        if place.parent in homes and place.name not in ("", ".."):
            names[homes.index(place.parent)].append(place.name)
    known = {out / place: digest for place, digest in earlier.items()}
    placings = []
    for source, home, own in zip(sources, homes, names, strict=True):
        contents = {name: sidecars[home / name] for name in own if home / name in sidecars}
        placings.append(Placing(source, outputs.among(out / home, own, known), contents))
    return placings


def _names_of(source: Source, out: Path) -> list[str]:
    member, home = source.member, out / source.member.home
    if member.kind == "dicom among scans":
        there = sorted(path.name for path in home.glob("*") if _DICOM_RESULT.fullmatch(path.name))
        return ["00001.dcm", *(name for name in there if not (source.path / name).is_dir())]
    voxels = companions(out / member.result) if member.kind == "volume" else []
    return [member.result.name, *(file.name for file in voxels)]
