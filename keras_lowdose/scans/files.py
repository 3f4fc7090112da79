"""The files under a path, whether it is a folder, a zip or one file."""

import os
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ..core import limits
from ..core.errors import InputError, first_line
from ..core.locks import PARTIAL_SUFFIX
from .formats.names import is_array_name


@dataclass(frozen=True, eq=False)
class File:
    """`relative` only ever labels and pairs files; nothing is written under that name."""

    name: str
    relative: PurePosixPath
    size: int
    open: Callable[[], Any]
    path: Path | None = None


def damaged(file: File, fault: str) -> InputError:
    return InputError(f"{file.name} {fault}. Copy the series again.")


def list_files(root: Path) -> list[File]:
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    if root.is_dir():
        return list(_walk(root))
    if not root.is_file():
        raise InputError(f"{root} is neither a regular file nor a folder.")
    with root.open("rb") as stream:
        is_zip = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    is_zip = is_zip and not is_array_name(root.name)
    return _zip_members(root) if is_zip else [on_disk(root, root.parent)]


def on_disk(path: Path, root: Path) -> File:
    relative = PurePosixPath(path.relative_to(root).as_posix())
    return File(str(path), relative, path.stat().st_size, lambda: path.open("rb"), path)


def _walk(root: Path) -> Iterator[File]:
    def unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}).")

    seen, count = {root.resolve()}, 0
    for folder, subfolders, names in os.walk(root, onerror=unreadable, followlinks=True):
        pending, subfolders[:] = sorted(subfolders), []
        for name in pending:
            target = Path(folder, name).resolve()
            if target not in seen and not name.endswith(PARTIAL_SUFFIX):
                seen.add(target)
                subfolders.append(name)
        count += len(names)
        limits.check_count(str(root), "files or more", count, limits.MAX_FILES)
        for path in (Path(folder, name) for name in sorted(names)):
            if not path.exists():
                raise InputError(f"{path} is a link to nothing. Restore or remove it.")
            if path.is_file():
                yield on_disk(path, root)


def _zip_members(path: Path) -> list[File]:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(
            f"{path} is a damaged or cut-short zip ({first_line(error)}). Copy it again."
        ) from error
    members = sorted((m for m in archive.infolist() if not m.is_dir()), key=lambda m: m.filename)
    limits.check_count(str(path), "files", len(members), limits.MAX_FILES)
    unpacked = sum(member.file_size for member in members)
    limits.check_count(str(path), "bytes unpacked", unpacked, limits.MAX_UNPACKED_ZIP_BYTES)
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path} is protected by a password. Unpack it first.")
    return [
        File(
            f"{path}/{member.filename}",
            PurePosixPath(member.filename.replace("\\", "/").lstrip("/")),
            member.file_size,
            partial(archive.open, member),
        )
        for member in members
    ]
