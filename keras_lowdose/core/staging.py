"""Output that appears whole or not at all, and replaces nothing but an earlier result."""

import gzip
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

PARTIAL_SUFFIX = ".lowdose-partial"
STAMP = "keras-lowdose:result"
"""Written near the start of every file that we make, so that we know it again."""
_STAMPED_SUFFIXES = {".dcm", ".nii", ".gz", ".png", ".json", ".html", ".onnx"}
_FILE_BROWSER_LITTER = {".DS_Store", "Thumbs.db"}


def is_stamped(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in _STAMPED_SUFFIXES:
        return False
    try:
        with gzip.open(path) if suffix == ".gz" else path.open("rb") as stream:
            return STAMP.encode() in stream.read(1024)
    except (OSError, EOFError, zlib.error):
        return False


def check_output(
    out: Path,
    *,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    folder: bool = False,
    is_result: Callable[[Path], bool] = is_stamped,
) -> None:
    """Refuse an `out` that touches an input, or whose present content may not be replaced."""
    target = out.resolve()
    for source in inputs:
        if target.is_relative_to(source.resolve()) or source.resolve().is_relative_to(target):
            raise InputError(
                f"{out} overlaps the input {source}, which is never changed. Write elsewhere."
            )
    nearest = _nearest(target)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{out} cannot be written: {nearest} is not a writable folder.")
    if not target.exists():
        return
    if not (target.is_dir() if folder else target.is_file()):
        raise InputError(f"{out} exists and is not a {'folder' if folder else 'file'}.")
    if os.path.ismount(target) or Path.cwd().is_relative_to(target):
        raise InputError(f"{out} is in use and cannot be replaced. Name a new folder inside it.")
    if not (any(target.iterdir()) if folder else target.stat().st_size):
        return
    if not overwrite:
        raise InputError(f"{out} exists. Pass --overwrite to replace an earlier result.")
    for path in target.rglob("*") if folder else [target]:
        ours = path.is_dir() or path.name in _FILE_BROWSER_LITTER or is_result(path)
        if path.is_symlink() or not ours:
            raise InputError(
                f"{path} is not an earlier result, so it is not replaced. "
                "Move it, or write elsewhere."
            )


@contextmanager
def staged(out: Path, *, replace_folder: bool = True) -> Iterator[Path]:
    """Give a hidden path to build a file or folder at; it becomes `out` if the block succeeds."""
    target = out.resolve()
    holder = Path(tempfile.mkdtemp(prefix=".", suffix=PARTIAL_SUFFIX, dir=_nearest(target)))
    draft, earlier = holder / f"draft{''.join(out.suffixes[-2:])}", holder / "earlier"
    try:
        yield draft
        target.parent.mkdir(parents=True, exist_ok=True)
        if replace_folder and draft.is_dir() and target.is_dir():
            target.rename(earlier)
        draft.replace(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        shutil.rmtree(holder, ignore_errors=True)


def _nearest(target: Path) -> Path:
    return next((parent for parent in target.parents if parent.exists()), target)
