"""Denoise a NumPy array file into another."""

from pathlib import Path

import numpy as np

from ..core.errors import InputError, first_line
from ..core.progress import Progress
from ..core.staging import STAMP, check_output, staged
from ..scans.preview import save_beside
from .denoise import NoiseFound, Settings, denoise_array
from .preview import mri_preview


def denoise_npy(
    source: Path,
    out: Path,
    settings: Settings,
    picture: Path | None,
    overwrite: bool,
    progress: Progress,
) -> list[NoiseFound]:
    check_output(out, overwrite=overwrite, inputs=[source], is_result=_is_stamped_npy)
    try:
        array = np.lib.format.open_memmap(source, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{source} is not a whole .npy array ({first_line(error)}).") from error
    after, result = denoise_array(np.asarray(array), settings, str(source), progress)
    if array.dtype.kind in "iu":
        after = np.rint(after).clip(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
    with staged(out) as draft:
        with draft.open("wb") as stream:
            np.save(stream, after.astype(array.dtype))
            stream.write(STAMP.encode())  # the format has no field for it; readers stop before it
        if picture:
            save_beside(mri_preview(result, (1, 1)), picture, out, draft)
    return result.noise


def _is_stamped_npy(path: Path) -> bool:
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - len(STAMP), 0))
        return stream.read() == STAMP.encode()
