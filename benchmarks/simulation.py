"""Simulated quarter-dose noise against the real pairs of ct/train, as figures and one picture."""

import numpy as np
from common import DATA, FIGURES
from matplotlib.figure import Figure
from scipy import ndimage

import keras_lowdose
from keras_lowdose.evaluation.physics import FREQUENCIES, noise_spectra
from keras_lowdose.scans.pairs import find_pairs


def direction(noise: np.ndarray) -> np.ndarray:
    """The structure tensor as a complex number: twice the streaks' angle, and their strength."""
    down, across = np.gradient(ndimage.gaussian_filter(noise, 0.7))
    gradient = across + 1j * down
    return ndimage.gaussian_filter(gradient**2, 12) / (
        ndimage.gaussian_filter(abs(gradient) ** 2, 12) + 1e-9
    )


def main() -> None:
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    *images, levels, spectra = figure.subplots(1, 4)
    ratios, agreements, power = [], [], {}
    for pair in find_pairs(DATA / "ct/train/low", DATA / "ct/train/full"):
        kernel, spacing_mm = pair.full.relative.name[-4:], pair.full.planes[0].spacing_mm
        colour = "C0" if kernel == "B30f" else "C1"
        for index in range(len(pair.full)):
            low, full = (piece.values for piece in pair.read(index))
            both = low - full, keras_lowdose.simulate(full, spacing_mm=spacing_mm) - full
            body = ndimage.binary_fill_holes(ndimage.gaussian_filter(full, 2) > -500)
            real, simulated = (noise[body].std() for noise in both)
            ratios.append(simulated / real)
            levels.plot(real, simulated, ".", color=colour)
            a, b = (direction(noise)[body] for noise in both)
            agreements.append(np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b))
            for name, noise, axes in zip(("real", "simulated"), both, images, strict=True):
                power.setdefault((kernel, name, colour), []).append(
                    noise_spectra(noise, body, spacing_mm)
                )
                if pair.full.relative.name == "L143_3mm_B30f" and index == 0:
                    axes.imshow(noise[128:384, 20:276], cmap="gray", vmin=-100, vmax=100)
                    axes.set(title=f"{name} noise, ±100 HU", xticks=[], yticks=[])
    levels.fill_between([0, 100], [0, 85], [0, 115], color="0.9")
    levels.set(xlabel="real SD, HU", ylabel="simulated SD, HU", title="each slice, ±15%")
    for (kernel, name, colour), blocks in power.items():
        style, mean = "-" if name == "real" else "--", np.concatenate(blocks).mean(axis=0)
        spectra.plot(FREQUENCIES, mean, style, color=colour, label=f"{kernel} {name}")
    spectra.set(xlabel="cycles per mm", ylabel="HU² mm²", title="noise power")
    spectra.legend(fontsize="x-small")
    figure.savefig(FIGURES / "simulation.png", dpi=90)
    print(f"SD ratio: mean {np.mean(ratios):.2f}, {min(ratios):.2f} to {max(ratios):.2f}")
    print(f"streak correlation: mean {np.mean(agreements):.2f}, lowest {min(agreements):.2f}")


if __name__ == "__main__":
    main()
