"""Masks and label images, which lie among scans and must not be denoised."""

import re
from pathlib import Path

import numpy as np

from .formats.names import volume_stem
from .formats.volume_file import VolumeFile
from .series import Series

REASON = "mask or label image"
_LAST_WORD = re.compile(
    r"(^|[_. -])(\w*mask|[da]?seg|probseg|segmentation|labels?|labelmap)$", re.I
)
_FEW_LEVELS = 16
"""So few values are no scan, however they lie."""
_MOST_LABELS = 2048
_FLAT_SHARE = 0.7
"""Of an atlas's voxels, more than this equal the next. Of a scan with noise, hardly any do."""


def is_label_name(path: Path) -> bool:
    stem = volume_stem(path.name).replace("_", " ")
    return bool(_LAST_WORD.search(stem))


def is_label_image(series: Series) -> bool:
    """By its name, or by holding only whole numbers from 0 up, that are few or lie in patches."""
    if not isinstance(series, VolumeFile):
        return False
    if is_label_name(series.path):
        return True
    levels: set[float] = set()
    labelled = flat = 0
    for index in range(len(series)):
        values = series.read(index).values
        if np.iscomplexobj(values) or not np.all((values >= 0) & (values == np.rint(values))):
            return False
        inside = values[:, 1:] > 0
        labelled += int(np.count_nonzero(inside))
        flat += int(np.count_nonzero(inside & (values[:, 1:] == values[:, :-1])))
        levels.update(np.unique(values[values > 0]))
        if len(levels) > _MOST_LABELS:
            return False
    return len(levels) <= _FEW_LEVELS or flat > _FLAT_SHARE * labelled
