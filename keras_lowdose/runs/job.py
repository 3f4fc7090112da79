"""One scan of a cohort, opened and ready for a command's work."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError
from ..core.progress import Progress
from ..scans.discover import Found, series_among
from ..scans.files import list_files, on_disk
from ..scans.formats.identify import open_volume
from ..scans.formats.names import volume_stem, volume_suffix
from ..scans.series import Series
from . import bids, masks
from .plan import Member
from .sidecars import Sidecars, modality_of, sidecars_of
from .walk import files_in, other_files


class LeftOut(Exception):
    """Raised by a job's work for a scan to skip, not to fail. The text is the reason."""


@dataclass(frozen=True)
class Job:
    name: str
    """The scan's path under IN."""
    outputs: dict[Path, Found]
    """Each draft, and the series to write there."""
    sources: dict[Path, Path]
    """Each draft, and the file or folder that it comes from."""
    parts: dict[Series, str]
    """Magnitude, phase, real or imaginary, where a file's name says so."""
    progress: Progress

    @property
    def found(self) -> Found:
        found = self.outputs.values()
        return Found([s for f in found for s in f.series], [s for f in found for s in f.skipped])

    def beside(self, word: str) -> Path:
        """A draft for one more volume file, such as a noise map, beside the first result."""
        draft = next(iter(self.outputs))
        if not volume_suffix(draft.name):
            raise InputError(f"{self.name} is not a volume file, so no {word} can go beside it.")
        if name := bids.name_of(self.sources[draft]):
            return draft.with_name(bids.derived_name(name, word))
        return draft.with_name(f"{volume_stem(draft.name)}_{word}{volume_suffix(draft.name)}")


@dataclass(frozen=True)
class Source:
    """A member's files as they are now."""

    member: Member
    path: Path
    files: list[Path]
    sidecars: Sidecars

    @classmethod
    def of(cls, member: Member, root: Path, modality: str) -> "Source":
        path = root / member.source
        files = [f for folder in member.folders for f in other_files(files_in(folder), modality)]
        for file in files or [path]:
            if not file.exists():
                raise InputError(f"{file} is a link to nothing. Restore or remove it.")
        if member.kind != "volume":
            return cls(member, path, files or [path], {})
        files = open_volume(path, root, member.source).files
        return cls(member, path, files, sidecars_of(path, member.result.name))

    @property
    def everything_read(self) -> list[Path]:
        return [*self.files, *(file for files in self.sidecars.values() for file in files)]

    def open(self, root: Path, modality: str) -> Found:
        """Raises `LeftOut` where it turns out to hold no scan of `modality`."""
        if self.member.kind == "array":
            return Found([], [])
        if (other := modality_of(self.sidecars)) not in ("", modality):
            raise LeftOut(f"{other} image, by its sidecar")
        if self.member.kind == "zip":
            found = series_among(list_files(self.path), self.path, modality)
        else:
            files = self.files[:1] if self.member.kind == "volume" else self.files
            found = series_among([on_disk(file, root) for file in files], root, modality)
        if not found.series:
            raise LeftOut("; ".join(list(dict.fromkeys(why for _, why in found.skipped))[:3]))
        if not self.member.part and masks.is_label_image(found.series[0]):
            raise LeftOut(masks.REASON)
        return found
