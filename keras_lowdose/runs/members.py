"""What a walk finds: names only, so that a cohort of any size is light."""

from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Literal

from ..core.errors import InputError

Kind = Literal["volume", "zip", "dicom file", "dicom folder", "dicom among scans"]
"""The last is DICOM in the top folder or in one that holds other scans. Its result's files share
their folder with other results, so they are placed one by one."""


@dataclass(frozen=True)
class Member:
    """One source and its result. `source` is relative to IN, and `result` to OUT."""

    kind: Kind
    source: PurePosixPath
    result: PurePosixPath
    folders: tuple[PurePosixPath, ...] = ()
    """For DICOM folders: those whose files, but not subfolders, belong to it."""

    @property
    def home(self) -> PurePosixPath:
        """The folder under OUT that receives it."""
        return self.result if self.kind == "dicom among scans" else self.result.parent


Item = tuple[Member, ...]
"""One scan: a member, or several that are denoised together. The first gives it its name."""


def name_of(item: Item) -> str:
    return str(item[0].source)


@dataclass
class Inventory:
    items: list[Item] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    unreadable: dict[str, InputError] = field(default_factory=dict)

    def make_room_for(self, results: list[PurePosixPath]) -> None:
        """A DICOM folder's result shares its folder with any of `results` that lie in it."""
        shared = {PurePosixPath(), *(folder for result in results for folder in result.parents)}

        def sharing(member: Member) -> Member:
            is_shared = member.kind == "dicom folder" and member.result in shared
            return replace(member, kind="dicom among scans") if is_shared else member

        self.items = [tuple(map(sharing, item)) for item in self.items]
