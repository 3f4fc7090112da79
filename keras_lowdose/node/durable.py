"""Changes to private files that are whole or absent after a kill or a power cut."""

import os
import shutil
from pathlib import Path
from typing import IO

FILE_MODE, FOLDER_MODE = 0o600, 0o700


def write_new(path: Path, content: IO[bytes]) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, FILE_MODE)) as file:
        shutil.copyfileobj(content, file, 2**20)
        file.flush()
        os.fsync(file.fileno())


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(FOLDER_MODE, exist_ok=True)
        _sync_folder(path.parent)


def move(source: Path, target: Path) -> None:
    source.replace(target)
    _sync_folder(target.parent)


def seal(folder: Path) -> None:
    """Bring what other code has written to the disk, for the owner's eyes only."""
    for path in [*folder.rglob("*"), folder]:
        if path.is_dir():
            path.chmod(FOLDER_MODE)
            _sync_folder(path)
        else:
            path.chmod(FILE_MODE)
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    """A new name is safe only once its folder is flushed too, which Windows does not offer."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
