"""The dose study's time, and with `--checks` its statistics on made-up water phantoms."""

import sys

import numpy as np
from common import DATA, LOWDOSE, measure, print_machine
from scipy import ndimage

import keras_lowdose
from keras_lowdose.simulation.dose import Calibration

PIXEL_MM = 0.7
SCANNER = Calibration(np.array([0.2, 0.45, 0.7]), np.array([0.007, 0.003, 0.0002]))


def phantom(slices: int, side: int, seed: int) -> np.ndarray:
    radius = np.hypot(*np.ogrid[-side / 2 : side / 2, -side / 2 : side / 2])
    water = ndimage.gaussian_filter(np.where(radius < 0.45 * side, 0, -1000).astype("f4"), 0.8)
    rng = np.random.default_rng(seed)
    return np.stack([water + SCANNER.draw(water, (PIXEL_MM,) * 2, 0.5, rng) for _ in range(slices)])


def gated_blur(hu: np.ndarray) -> np.ndarray:
    """A quick and strongly non-linear filter: it keeps detail only where that stands out."""
    smooth = ndimage.gaussian_filter(hu, 3)
    energy = ndimage.uniform_filter(ndimage.gaussian_filter(hu - smooth, 1) ** 2, 5)
    return smooth + (hu - smooth) * energy**2 / (energy**2 + (3 * np.median(energy)) ** 2)


def coverage(repeats: int = 40) -> None:
    """How often an interval holds the mean over many phantoms of two slices."""
    lesions = [
        keras_lowdose.study(
            phantom(2, 160, seed), doses=[0.5], model=gated_blur, blend=0.7, slices=8, seed=seed
        )
        .rows[-1]
        .lesions
        for seed in range(repeats)
    ]
    for figure in ("d_prime", "over_original"):
        estimates = [[[*one.cho[figure].values()] for one in own] for own in lesions]
        value, low, high = np.moveaxis(np.array(estimates), 2, 0)
        held = (low <= value.mean(axis=0)) & (value.mean(axis=0) <= high)
        print(f"{figure}: {held.mean():.0%} of {held.size} intervals hold the mean")


def twins_against_sites() -> None:
    """A method's d' over the input's, from twins and from the phantom's real noise."""
    scan = phantom(40, 256, seed=0)
    for model in (gated_blur, "shipped"):
        study = keras_lowdose.study(scan, doses=[0.5], model=model, blend=0.7, slices=40)
        for plain, denoised in zip(study.rows[::2], study.rows[1::2], strict=True):
            for before, after in zip(plain.lesions, denoised.lesions, strict=True):
                between_sites = after.cho_between_sites.value / before.cho_between_sites.value
                print(
                    f"{study.model}, dose {plain.dose:g}, {before.name}: twins "
                    f"{after.cho.over_input.value:.3f}, between sites {between_sites:.3f}"
                )


def main() -> None:
    if "--checks" in sys.argv:
        coverage()
        twins_against_sites()
        return
    print_machine()
    print(
        "20 slices:", measure(*LOWDOSE, "study", DATA / "ct/L109_quarter_dose.zip", "--slices", 20)
    )


if __name__ == "__main__":
    main()
