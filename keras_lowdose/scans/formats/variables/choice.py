"""Which of a file's variables, or of its groups of images, is the scan."""

from collections.abc import Collection, Mapping
from pathlib import Path

from ....core.errors import InputError, NothingToDoError

_MOST_LISTED = 12


def choose(
    path: Path, images: Mapping[str, object], likely: Collection[str], asked: str | None
) -> str:
    """The one that was asked for, or else the only likely one. `images` has their descriptions."""
    if asked is None and len(likely) == 1:
        return next(iter(likely))
    if asked is not None and asked in images:
        return asked
    names = list(images if asked is not None else likely or images)
    listed = "; ".join(f"{name!r}, {images[name]}" for name in names[:_MOST_LISTED])
    if asked is not None:
        message = f"{path} has no image named {asked!r}. It has: {listed}."
        raise NothingToDoError(message, f"no image named {asked!r}")
    if not likely:
        message = f"{path} seems to hold no image ({listed}). If one is, name it with `variable=`."
        raise NothingToDoError(message, "no image among its variables")
    raise InputError(
        f"{path} holds {len(likely)} images ({listed}). Name one with `variable=`, or save it by "
        "itself."
    )
