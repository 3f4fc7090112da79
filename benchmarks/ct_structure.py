"""What default settings keep of structures inserted into real quarter-dose 3 mm slices.

Takes a model, or none. A structure's share is measured on the result with it minus that without.
"""

import sys
from collections.abc import Callable

import numpy as np
from common import DATA
from scipy import ndimage

import keras_lowdose
from keras_lowdose.evaluation.metrics import rmse_hu

Denoise = Callable[[np.ndarray], np.ndarray]
Slices = list[tuple[np.ndarray, float]]
"""Each with its pixel size in mm."""

PITCH_PX = 32
SOFT_TISSUE_HU, LUNG_HU = (-20, 250), (-960, -700)


def speck(radius_mm: np.ndarray) -> np.ndarray:
    return 130 * 0.5 ** ((2 * radius_mm / 1.6) ** 2)


def disc(diameter_mm: float, contrast_hu: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda radius_mm: contrast_hu * (radius_mm <= diameter_mm / 2)


def share_kept(
    denoise: Denoise, slices: Slices, shape: Callable, tissue_hu: tuple[int, int]
) -> tuple[float, int]:
    """The mean share at a structure's highest pixels, over a grid of places in the tissue."""
    shares = []
    for hu, pixel_mm in slices:
        smooth = ndimage.gaussian_filter(hu, 2)
        is_body = ndimage.binary_fill_holes(smooth > -500)
        tissue = is_body & (smooth > tissue_hu[0]) & (smooth < tissue_hu[1])
        sites = np.zeros_like(tissue)
        sites[::PITCH_PX, ::PITCH_PX] = ndimage.minimum_filter(tissue, 13)[::PITCH_PX, ::PITCH_PX]
        if sites.any():
            signal = shape(ndimage.distance_transform_edt(~sites) * pixel_mm)
            without, with_it = denoise(np.stack([hu, hu + signal]))
            kept = (with_it - without)[signal == signal.max()].mean() / signal.max()
            shares += [kept] * sites.sum()
    return float(np.mean(shares)), len(shares)


def fine_patterns(side: int = 160) -> dict[str, np.ndarray]:
    """Each of height 1, in the middle of a square."""
    down, across = np.indices((side, side)) - side // 2
    radius, box = np.hypot(down, across), np.maximum(abs(down), abs(across)) < 12
    ring = np.abs(radius - 6) < 0.8
    field = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((side, side)), 1)
    patterns = {f"bars of {width} px": box & (across // width % 2 == 0) for width in (1, 2, 3)}
    patterns["struts"] = ring & (np.cos(10 * np.arctan2(down, across)) > 0.3)
    patterns["trabeculae"] = ndimage.gaussian_filter(1.0 * (field > 0), 0.5) * (radius < 24)
    return patterns


def report_patterns(denoise: Denoise, noise: np.ndarray) -> None:
    """`noise` is real: a quarter-dose slice minus its twin, inside the body."""
    for name, pattern in fine_patterns(len(noise)).items():
        near, ratios = ndimage.binary_dilation(pattern > 0.1, iterations=2), []
        for contrast_hu in (100, 300, 1000, 2000):
            truth = 40 + contrast_hu * pattern
            (result,) = denoise((truth + noise)[None])
            ratios.append(rmse_hu(result[near], truth[near]) / np.sqrt(np.mean(noise[near] ** 2)))
        print(f"{name}, 100 to 2000 HU: error over the input's {np.round(ratios, 2)}")
    noisy, truth = (
        keras_lowdose.read(DATA / f"faults/ct_bars/{name}.nii.gz").values
        for name in ("noisy", "truth")
    )
    near = ndimage.binary_dilation(truth > 500, iterations=2)
    errors = [rmse_hu(image[near], truth[near]) for image in (noisy, denoise(noisy))]
    print(f"faults/ct_bars: {errors[0]:.0f} HU of error becomes {errors[1]:.0f}")


def slices_of(*paths: object, step: int = 1) -> Slices:
    scans = map(keras_lowdose.read, paths)
    return [(hu, scan.spacing_mm[0]) for scan in scans for hu in scan.values[::step]]


def report(denoise: Denoise, abdomens: dict[str, Slices]) -> None:
    shapes = {"1.6 mm, 130 HU speck": speck, "4 mm, 30 HU": disc(4, 30), "8 mm, 30 HU": disc(8, 30)}
    for group, slices in abdomens.items():
        for name, shape in shapes.items():
            share, count = share_kept(denoise, slices, shape, SOFT_TISSUE_HU)
            print(f"{group}, {name}: {share:.1%} kept, of {count}")
    lung = keras_lowdose.read(DATA / "ct/normal_dose/cmbcrc_2.5mm_lung.nii.gz")
    lungs = {
        "lung kernel, simulated quarter dose": [
            (hu, lung.spacing_mm[0]) for hu in keras_lowdose.simulate(lung).values[2::3]
        ],
        "real low dose, bone kernel": slices_of(
            DATA / "ct/low_dose/lidc0295_1.25mm_bone_80mA.nii.gz", step=8
        ),
    }
    for group, slices in lungs.items():
        share, count = share_kept(denoise, slices, disc(2, 200), LUNG_HU)
        print(f"{group}, 2 mm, 200 HU nodule: {share:.1%} kept, of {count}")
    low, full = (
        keras_lowdose.read(DATA / f"ct/train/{side}/L143_3mm_B30f") for side in ("low", "full")
    )
    report_patterns(denoise, (low.values - full.values)[0, 176:336, 176:336])


if __name__ == "__main__":
    report(
        lambda hu: keras_lowdose.denoise(hu, *sys.argv[1:], assume_hu=True),
        {
            "ct/test": slices_of(*sorted((DATA / "ct/test/low").glob("*.nii.gz"))),
            "L109": slices_of(DATA / "ct/L109_quarter_dose.zip", step=12),
        },
    )
