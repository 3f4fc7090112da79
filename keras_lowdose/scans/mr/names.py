"""What a file's name says of the echo, and the part of a complex MR image, that it holds."""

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
_SETTING = re.compile(r"_((?:echo|inv|flip|mt)-[a-z0-9]+)(?=$|_)|_e\d+(?=$|_)", re.IGNORECASE)
"""BIDS' entities for the images of one acquisition, and dcm2niix's ending for an echo."""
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


def acquisition_of(family: PurePosixPath) -> tuple[PurePosixPath, str]:
    """What the files of one acquisition share of their path, and the setting that this one names.

    dcm2niix's `_e2` names none, since people also number experiments so. Its sidecar does.
    """
    settings = "".join(_SETTING.findall(family.name))
    return family.parent / _SETTING.sub("", family.name), settings
