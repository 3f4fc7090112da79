"""Default settings on real scans, each judged by its other repeats, and on `brain_t2`."""

import nibabel
import numpy as np
from common import DATA

from keras_lowdose.mri.denoise import Settings, denoise_volumes
from keras_lowdose.mri.repeats import gain_by_repeats_db

REPEATS = (
    "55mT/flair_two_repeats",
    "repeats/cord_epi",
    "repeats/phantom_ge",
    "repeats/phantom_gre_complex",
)


def load(name: str) -> np.ndarray:
    return np.asanyarray(nibabel.load(DATA / f"mri/{name}.nii.gz").dataobj)


def report(title: str, repeats: np.ndarray) -> None:
    """`repeats` are [repeat, slice, row, column]. All have the floor, so it is kept to judge."""
    together = denoise_volumes(repeats, Settings(), title)
    sigma = np.array([found.sigma for found in together.noise])
    alone = denoise_volumes(repeats[:1], Settings(), title)
    for how, result in (("together", together), ("the first alone", alone)):
        gains = gain_by_repeats_db(repeats, result.with_floor, sigma)
        shown = ", ".join("too small to tell" if gain is None else f"{gain:.2f}" for gain in gains)
        print(f"{title}, {how}: {shown} dB", flush=True)


def main() -> None:
    for name in REPEATS:
        repeats = load(name).T
        report(name, repeats)
        if np.iscomplexobj(repeats):
            report(f"{name} as a magnitude", np.abs(repeats))


if __name__ == "__main__":
    main()
