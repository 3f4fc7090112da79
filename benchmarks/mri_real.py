"""Default settings on real scans, each judged by its other repeats."""

import numpy as np
from mri_cases import load

from keras_lowdose.mri.denoise import Settings, denoise_volumes
from keras_lowdose.mri.repeats import gain_by_repeats_db

REPEATS = (
    "55mT/flair_two_repeats",
    "repeats/cord_epi",
    "repeats/phantom_ge",
    "repeats/phantom_gre_complex",
)


def report(title: str, repeats: np.ndarray) -> None:
    """`repeats` are [repeat, slice, row, column]. All have the floor, so it is kept to judge."""
    together = denoise_volumes(repeats, Settings(separately=True), title)
    sigma = np.array([found.sigma for found in together.noise])
    alone = [denoise_volumes(one[None], Settings(), title).with_floor[0] for one in repeats]
    for how, results in (("separately", together.with_floor), ("each alone", np.stack(alone))):
        gains = gain_by_repeats_db(repeats, results, sigma)
        shown = ", ".join("not judged" if gain is None else f"{gain:.2f}" for gain in gains)
        print(f"{title}, {how}: {shown} dB", flush=True)


def main() -> None:
    for name in REPEATS:
        repeats = load(name).T
        report(name, repeats)
        if np.iscomplexobj(repeats):
            report(f"{name} as a magnitude", np.abs(repeats))


if __name__ == "__main__":
    main()
