"""What a file's name says of the part of a complex MR image that it holds."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

_PARTS = {
    **dict.fromkeys(["mag", "magnitude"], "magnitude"),
    **dict.fromkeys(["ph", "pha", "phase"], "phase"),
    "real": "real",
    **dict.fromkeys(["imag", "imaginary"], "imaginary"),
}
_WORD = re.compile(rf"(?:^|[_.-])(part-)?({'|'.join(_PARTS)})(?=$|_)", re.IGNORECASE)
_CONVERTERS_WORDS = ("ph", "imaginary")
"""dcm2niix's endings. People write `portal_phase` or `real_data` and mean something else."""


@dataclass(frozen=True)
class NamedPart:
    """A name without a word for the part is that of a magnitude."""

    family: PurePosixPath
    """The path without that word, which the parts of one image share."""
    part: str = "magnitude"
    is_stated: bool = False
    """By BIDS' `part-`, which can mean nothing else."""
    is_likely: bool = False

    @classmethod
    def of(cls, path: PurePosixPath) -> "NamedPart":
        """`path` is without its suffix."""
        name = path.name
        words = list(_WORD.finditer(name))
        if name.startswith("sub-"):  # the value of any other entity is only a label: task-real
            words = [word for word in words if not word[0].startswith("-")]
        if not words:
            return cls(path)
        word = next((word for word in words if word[1]), words[-1])
        family = path.parent / (name[: word.start()] + name[word.end() :])
        return cls(family, _PARTS[word[2].lower()], bool(word[1]), word[2] in _CONVERTERS_WORDS)
