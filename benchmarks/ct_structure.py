"""What default settings keep of structures inserted into real quarter-dose 3 mm slices.

Takes a model, or none, or `bm3d` for BM3D at the σ and blend that suit the first test slice best.
A structure's share is measured on the result with it minus that without.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from common import DATA
from scipy import ndimage, stats

import keras_lowdose
from keras_lowdose.evaluation.baselines import baseline_methods
from keras_lowdose.evaluation.metrics import rmse_hu
from keras_lowdose.scans.pairs import find_pairs
from keras_lowdose.scans.series import Slice
from keras_lowdose.simulation.lookalikes import streaks

Denoise = Callable[[np.ndarray], np.ndarray]
Slices = list[tuple[np.ndarray, float]]
"""Each with its pixel size in mm."""

TEST = [sorted((DATA / "ct/test" / side).glob("*.nii.gz")) for side in ("low", "full")]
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


def report_bars_and_lines(denoise: Denoise, noise: np.ndarray) -> None:
    down, across = np.indices(noise.shape) - len(noise) // 2
    box = np.maximum(abs(down), abs(across)) < 48
    (plain,) = denoise((40 + noise)[None])

    def kept(pattern: np.ndarray, weights: np.ndarray) -> float:
        (result,) = denoise((40 + noise + pattern)[None])
        return np.sum((result - plain) * weights) / np.sum(pattern * weights)

    for contrast_hu in (100, 1000):
        shares = {}
        for period in range(2, 25):
            bars = contrast_hu * box * (across % period < period / 2)
            shares[period] = kept(bars, box * (bars - bars[box].mean()))
        worst = min(shares, key=shares.get)
        print(
            f"bars of {contrast_hu} HU, periods of 2 to 24 px: {np.mean([*shares.values()]):.0%} "
            f"kept, and {shares[worst]:.0%} at {worst} px"
        )
    for contrast_hu in (50, 100):
        shares = []
        for angle in np.radians([0, 30, 45, 90]):
            aside = down * np.cos(angle) + across * np.sin(angle)
            line = contrast_hu * box * np.exp(-0.5 * (aside / 0.8) ** 2)
            shares.append(kept(line, line))
        print(f"line of {contrast_hu} HU: {np.mean(shares):.0%} kept, {min(shares):.0%} at worst")


def report_noise(denoise: Denoise, noise: np.ndarray) -> None:
    (left,) = denoise((40 + noise)[None]) - 40
    before, after = (stats.kurtosis(image, None, fisher=False) for image in (noise, left))
    print(f"noise of {noise.std():.0f} HU falls to {left.std() / noise.std():.2f}")
    print(f"false specks: kurtosis {before:.1f} becomes {after:.1f}")
    bands = np.stack([streaks(noise, np.random.default_rng(seed)) for seed in range(8)])
    shares = np.std(denoise(40 + noise + bands) - 40 - left, (1, 2)) / np.std(bands, (1, 2))
    print(f"simulated streaks: {shares.mean():.0%} left, {shares.max():.0%} at worst")


def report_patterns(denoise: Denoise, noise: np.ndarray) -> None:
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


def report_abdomen(denoise: Denoise, group: str, slices: Slices) -> None:
    shapes = {"1.6 mm, 130 HU speck": speck, "4 mm, 30 HU": disc(4, 30), "8 mm, 30 HU": disc(8, 30)}
    for name, shape in shapes.items():
        share, count = share_kept(denoise, slices, shape, SOFT_TISSUE_HU)
        print(f"{group}, {name}: {share:.1%} kept, of {count}")


def report_lungs(denoise: Denoise) -> None:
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


def best_bm3d() -> Denoise:
    (pair,) = find_pairs(TEST[0][0], TEST[1][0])
    run, settings = baseline_methods(["bm3d"], [])[-1].tune(pair)
    print(settings)
    results = {}

    def once(hu: np.ndarray) -> np.ndarray:
        if hu.tobytes() not in results:
            results[hu.tobytes()] = run(Slice(hu, np.zeros(hu.shape, bool)))
        return results[hu.tobytes()]

    return lambda slices: np.stack(list(map(once, slices)))


def main(model: str = "shipped") -> None:
    ours = partial(keras_lowdose.denoise, model=model, assume_hu=True)
    denoise = best_bm3d() if model == "bm3d" else ours
    report_abdomen(denoise, "ct/test", slices_of(*TEST[0]))
    low, full = (keras_lowdose.read(side[0]).values[0] for side in TEST)
    real_noise = (low - full)[176:336, 176:336]
    for report in (report_bars_and_lines, report_noise, report_patterns):
        report(denoise, real_noise)
    if model != "bm3d":  # its σ does not suit other scans
        report_abdomen(denoise, "L109", slices_of(DATA / "ct/L109_quarter_dose.zip", step=12))
        report_lungs(denoise)


if __name__ == "__main__":
    main(*sys.argv[1:])
