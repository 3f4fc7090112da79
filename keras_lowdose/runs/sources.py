"""The files of a cohort's member, and the series in them."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError, NothingToDoError
from ..scans.discover import Found, series_among
from ..scans.files import list_files, on_disk
from ..scans.formats.identify import reader_of
from ..scans.formats.names import (
    companions,
    is_array_name,
    is_volume_name,
    main_file,
    volume_stem,
    volume_suffix,
)
from ..scans.sidecars import Sidecars, files_of, modality_of, sidecars_of
from ..scans.trees import is_hidden
from .dicom_folders import peek_at
from .members import Kind, Member

_METADATA = (".json", ".tsv", ".bval", ".bvec")
_OTHER_HALVES = (".img", ".raw", ".zraw", ".hdr")


@dataclass(frozen=True)
class Source:
    """A member's files as they are now."""

    member: Member
    root: Path
    files: list[Path]
    sidecars: Sidecars

    @classmethod
    def of(cls, member: Member, root: Path) -> "Source":
        path = root / member.source
        files = [file for folder in member.folders for file in other_files(files_in(root / folder))]
        for file in files or [path]:
            if not file.exists():
                raise InputError(f"{file} is a link to nothing. Restore or remove it.")
        if member.kind != "volume":
            return cls(member, root, files or [path], {})
        if is_array_name(path.name):  # it may hold no scan, which only `open` is to find
            files = [path, *filter(Path.exists, companions(path))]
        else:
            files = reader_of(path)(path, root, member.source).files
        return cls(member, root, files, sidecars_of(path, member.result.name))

    @property
    def path(self) -> Path:
        return self.root / self.member.source

    @property
    def everything_read(self) -> list[Path]:
        return [*self.files, *files_of(self.sidecars)]

    def open(self, modality: str | None, variable: str | None = None) -> Found:
        """Raises `NothingToDoError` where it turns out to hold no scan of `modality`."""
        if modality and (other := modality_of(self.sidecars)) not in ("", modality):
            raise NothingToDoError(f"{other} image, by its sidecar")
        if self.member.kind == "zip":
            found = series_among(list_files(self.path), self.path, modality)
        else:
            files = self.files[:1] if self.member.kind == "volume" else self.files
            listed = [on_disk(file, self.root) for file in files]
            found = series_among(listed, self.root, modality, variable=variable)
        if not found.series:
            raise NothingToDoError(some_reasons(found.skipped))
        return found


def some_reasons(skipped: list[tuple[str, str]]) -> str:
    reasons = dict.fromkeys(reason for _, reason in skipped)
    return "; ".join(list(reasons)[:3])


def files_in(folder: Path) -> list[Path]:
    """Links to nothing count, so that they are named. Hidden files, pipes and devices do not."""
    visible = [path for path in sorted(folder.iterdir()) if not is_hidden(path.name)]
    return [path for path in visible if path.is_file() or not path.exists()]


def other_files(files: list[Path]) -> list[Path]:
    """Those that may be DICOM: no scan by their name, nor a file that belongs to one."""
    stems = {volume_stem(file.name) for file in files if kind_of(file)}

    def belongs(file: Path) -> bool:
        name = Path(file.name.removesuffix(".gz"))
        suffix = name.suffix.lower()
        return suffix in _METADATA or (suffix in _OTHER_HALVES and name.stem in stems)

    return [file for file in files if not (kind_of(file) or belongs(file))]


def kind_of(file: Path) -> Kind | None:
    """Of a file that is a scan by its name."""
    if main_file(file) != file:
        return None
    if volume_suffix(file.name).startswith(".img") and peek_at(file):  # some scanners' DICOM
        return None
    if is_volume_name(file.name):
        return "volume"
    return "zip" if file.suffix.lower() == ".zip" else None
