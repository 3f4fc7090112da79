"""Where a member's result is drafted, and which names under OUT it takes."""

import filecmp
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..core.digests import note_digests
from ..core.staging import Outputs
from ..scans import bids
from ..scans.formats.names import can_hold_a_map, companions, with_word
from .sidecars import write_sidecars
from .sources import Source

_DICOM_RESULT = re.compile(r"\d{5}\.dcm|\d{3}_series.*")


@dataclass(frozen=True)
class Placing:
    """All that is written into `holder` goes to the member's home under OUT."""

    source: Source
    holder: Path

    @property
    def draft(self) -> Path:
        """A draft's suffix picks the format, which a DICOM source's own name need not tell."""
        member = self.source.member
        if member.kind == "volume":
            return self.holder / member.result.name
        return self.holder / (".series.dcm" if member.kind == "dicom file" else ".series")

    def beside(self, word: str) -> Path:
        """A draft for one more volume file, such as a noise map."""
        name = bids.name_of(self.source.path)
        path = (
            self.draft.with_name(bids.derived_name(name, word))
            if name
            else with_word(self.draft, word)
        )
        return path if can_hold_a_map(path.name) else path.with_suffix(".nii.gz")

    def finish(self, label: str) -> dict[str, Path]:
        """Give the drafts their names. Returns each one by its coming place under OUT."""
        member = self.source.member
        if member.kind == "dicom among scans":
            for path in list(self.draft.iterdir()):
                path.rename(self.holder / path.name)
            self.draft.rmdir()
        else:
            self.draft.rename(self.holder / member.result.name)
        write_sidecars(self.source.sidecars, self.source.path, self.holder, label)
        drafts = sorted(self.holder.glob("[!.]*"))
        for folder in filter(Path.is_dir, drafts):
            note_digests(folder)
        return {str(member.home / draft.name): draft for draft in drafts}


def claim_places(
    sources: list[Source], outputs: Outputs, out: Path, earlier: dict[str, str]
) -> list[Placing]:
    """`earlier` has the digest of each file or folder that an earlier run wrote for the scan.

    Those that the new result has no use for are claimed too, and so go.
    """
    sources = [_without_shared_sidecars(source, out, earlier) for source in sources]
    names = [_names_of(source, out) for source in sources]
    homes = [source.member.home for source in sources]
    taken = {home / name for home, own in zip(homes, names, strict=True) for name in own}
    for place in map(PurePosixPath, earlier):
        if place not in taken and place.parent in homes and place.name not in ("", ".."):
            names[homes.index(place.parent)].append(place.name)
    known = {out / place: digest for place, digest in earlier.items()}
    return [
        Placing(source, outputs.among(out / source.member.home, own, known))
        for source, own in zip(sources, names, strict=True)
    ]


def _names_of(source: Source, out: Path) -> list[str]:
    member, home = source.member, out / source.member.home
    if member.kind == "dicom among scans":
        there = sorted(path.name for path in home.glob("*") if _DICOM_RESULT.fullmatch(path.name))
        return ["00001.dcm", *(name for name in there if not (source.path / name).is_dir())]
    voxels = companions(out / member.result) if member.kind == "volume" else []
    return [member.result.name, *(file.name for file in voxels), *source.sidecars]


def _without_shared_sidecars(source: Source, out: Path, earlier: dict[str, str]) -> Source:
    """x.nii and x.nrrd have one x.json, which goes along with the first."""

    def is_there(name: str, original: Path) -> bool:
        place = source.member.home / name
        is_anothers = str(place) not in earlier and (out / place).is_file()
        return is_anothers and filecmp.cmp(out / place, original, shallow=False)

    own = source.sidecars.items()
    return replace(source, sidecars={n: f for n, f in own if not (f and is_there(n, f[-1]))})
