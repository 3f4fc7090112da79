"""Find a cohort's scans, and give each its place under OUT."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..core.errors import InputError
from ..core.locks import PARTIAL_SUFFIX, real_path
from ..core.suffixes import names_a_file
from ..scans.formats.names import (
    companions,
    is_volume_name,
    unread_format,
    volume_stem,
    volume_suffix,
)
from . import bids, masks
from .dicom_groups import Glance, dicom_in, glance_at, join_pieces, pair_series
from .parts import pair_parts
from .plan import Kind, Member, Plan

_METADATA = (".json", ".tsv", ".bval", ".bvec")
_VOXEL_FILES = (".img", ".raw", ".zraw")


def is_cohort(source: Path, out: Path, mirror: bool = False, modality: str | None = None) -> bool:
    """Without `mirror`: whether a folder that holds scans, but no DICOM, goes to a folder."""
    if mirror or not source.is_dir() or names_a_file(out):
        return mirror
    has_scans = False
    for _, _, files in _folders(source, lambda _: None):
        for file in files:
            if _kind_of(file, modality):
                has_scans = True
            elif (glance := glance_at(file)) and (
                not modality or glance.modality in ("", modality)
            ):
                return False
    return has_scans


def cohort_inputs(source: Path, out: Path) -> list[Path]:
    """What no output may touch. BIDS keeps results in a dataset's own derivatives/."""
    root, target = real_path(source), real_path(out)
    if target.is_relative_to(root / "derivatives") and (root / bids.DESCRIPTION_FILE).exists():
        return [entry for entry in source.iterdir() if entry.name != "derivatives"]
    return [source]


def plan_cohort(source: Path, modality: str, label: str) -> Plan:
    """`source` is a folder or, as a cohort of one, a file."""
    plan, dicom = Plan(), dict[Member, Glance]()

    def unreadable(error: OSError) -> None:
        place = PurePosixPath(Path(error.filename).relative_to(source).as_posix())
        plan.unreadable[place] = InputError(f"{error.filename} cannot be read ({error.strerror}).")

    is_half = volume_suffix(source.name).startswith(".img") and companions(source)[0].exists()
    lone = [(source.parent, PurePosixPath(), companions(source) if is_half else [source])]
    for folder, relative, files in _folders(source, unreadable) if source.is_dir() else lone:
        named = [file for file in files if _kind_of(file, modality)]
        others = other_files(files, modality)
        _plan_files(plan, relative, named, modality, label)
        found = dicom_in(folder, relative, others)
        if found and not source.is_dir():
            place = relative / source.name
            found = {Member("dicom file", place, place): Glance()}
        dicom |= found
        if not any(member.folders for member in found):
            taken = {member.source.name for member in found}
            plan.skipped += [
                (str(relative / file.name), unread_format(file.name) or "not a scan")
                for file in others
                if file.name not in taken
            ]
    plan.items += pair_series(join_pieces(dicom))
    shared = {folder for item in plan.items for member in item for folder in member.result.parents}
    plan.items = [tuple(_sharing(member, shared) for member in item) for item in plan.items]
    plan.items.sort(key=lambda item: item[0].source)
    return plan


def files_in(folder: Path) -> list[Path]:
    """Links to nothing count, so that they are named. Hidden files, pipes and devices do not."""
    visible = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    return [path for path in visible if path.is_file() or not path.exists()]


def other_files(files: list[Path], modality: str) -> list[Path]:
    """Those that may be DICOM: no scan by their name, nor a file that belongs to one."""
    stems = {volume_stem(file.name) for file in files if _kind_of(file, modality)}

    def belongs(file: Path) -> bool:
        name = Path(file.name.removesuffix(".gz"))
        suffix = name.suffix.lower()
        return suffix in _METADATA or (suffix in _VOXEL_FILES and name.stem in stems)

    return [file for file in files if not (_kind_of(file, modality) or belongs(file))]


def _folders(
    root: Path, unreadable: Callable[[OSError], None]
) -> Iterator[tuple[Path, PurePosixPath, list[Path]]]:
    """Each folder that may hold scans, with its place under `root` and its files."""
    for name, subfolders, _ in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(name)
        relative = PurePosixPath(folder.relative_to(root).as_posix())
        way_here = [real_path(root / above) for above in (relative, *relative.parents)]
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not (name.startswith(".") or name.endswith(PARTIAL_SUFFIX) or name == "__MACOSX")
            and not bids.is_set_apart(root, relative / name)
            and not _leads_back(folder / name, way_here)
        ]
        try:
            files = files_in(folder)
        except OSError as error:
            unreadable(error)
        else:
            yield folder, relative, files


def _leads_back(folder: Path, way_here: list[Path]) -> bool:
    return folder.is_symlink() and any(way.is_relative_to(real_path(folder)) for way in way_here)


def _kind_of(file: Path, modality: str | None) -> Kind | None:
    if volume_suffix(file.name).startswith(".img"):  # a header's voxels, or some scanners' DICOM
        return None if companions(file)[0].exists() or glance_at(file) else "volume"
    if is_volume_name(file.name):
        return "volume"
    if file.suffix.lower() == ".npy" and modality != "CT":
        return "array"
    return "zip" if file.suffix.lower() == ".zip" else None


def _plan_files(
    plan: Plan, relative: PurePosixPath, files: list[Path], modality: str, label: str
) -> None:
    volumes = []
    for file in files:
        kind, place, name = _kind_of(file, modality), relative / file.name, bids.name_of(file)
        assert kind
        if kind == "zip":  # its result is a folder, and it often lies beside its unpacked self
            is_taken = not file.stem.strip(".") or file.with_suffix("").exists()
            result = relative / (f"{file.stem}_zip" if is_taken else file.stem)
            plan.items.append((Member(kind, place, result),))
        elif masks.is_label_name(file):
            plan.skipped.append((str(place), masks.REASON))
        elif name and (reason := bids.reason_to_skip(name, modality)):
            plan.skipped.append((str(place), reason))
        else:
            result = relative / bids.derived_name(name, label) if name else place
            if kind == "volume" and modality == "MR":
                volumes.append(Member(kind, place, result))
            else:
                plan.items.append((Member(kind, place, result),))
    items, alone = pair_parts(volumes)
    plan.items += items
    plan.skipped += [(str(one.source), f"{one.part} part without its partner") for one in alone]


def _sharing(member: Member, shared: set[PurePosixPath]) -> Member:
    is_shared = member.kind == "dicom folder" and (
        member.result in shared or not member.result.name
    )
    return replace(member, kind="dicom among scans") if is_shared else member
