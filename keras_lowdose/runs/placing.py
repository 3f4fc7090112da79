"""Where a member's result is drafted, and which names under OUT it takes."""

import filecmp
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..core.staging import Outputs
from ..scans.formats.names import companions
from .job import Source
from .sidecars import write_sidecars

_DICOM_RESULT = re.compile(r"\d{5}\.dcm|\d{3}_series.*")


@dataclass(frozen=True)
class Placing:
    """All that is written into `shelf` goes to the member's home under OUT."""

    source: Source
    shelf: Path

    @property
    def draft(self) -> Path:
        """A draft's suffix picks the format, which a DICOM source's own name need not tell."""
        member = self.source.member
        if member.kind in ("volume", "array"):
            return self.shelf / member.result.name
        return self.shelf / (".series.dcm" if member.kind == "dicom file" else ".series")

    def finish(self, label: str) -> list[PurePosixPath]:
        """Give the drafts their names, and return where they will lie under OUT."""
        member = self.source.member
        if member.kind == "dicom among scans":
            for path in list(self.draft.iterdir()):
                path.rename(self.shelf / path.name)
            self.draft.rmdir()
        else:
            self.draft.rename(self.shelf / member.result.name)
        write_sidecars(self.source.sidecars, self.source.path, self.shelf, label)
        written = sorted(path.name for path in self.shelf.iterdir())
        return [member.home / name for name in written if not name.startswith(".")]


def claim_places(
    sources: list[Source], outputs: Outputs, out: Path, earlier: dict[str, str]
) -> list[Placing]:
    """`earlier` has the digest of each file or folder that an earlier run wrote for the scan."""
    sources = [_without_shared_sidecars(source, out, earlier) for source in sources]
    names = [_names_of(source, out) for source in sources]
    home, taken = sources[0].member.home, {name for own in names for name in own}
    left_over = [place.name for place in map(PurePosixPath, earlier) if place.parent == home]
    names[0] += [name for name in left_over if name not in taken and name not in ("", "..")]
    return [
        Placing(source, outputs.among(out / source.member.home, own, earlier.values()))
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
