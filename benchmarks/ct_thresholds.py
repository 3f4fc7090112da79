"""How two threshold measures move with noise, and with denoising. Takes a model, or none."""

import sys

import numpy as np
from common import DATA
from scipy import ndimage

import keras_lowdose

CHEST = DATA / "ct/normal_dose/lidc0003_2.5mm_standard.nii.gz"
TENTH_DOSE = DATA / "ct/tenth_dose"
EMPHYSEMA_BELOW_HU, CALCIUM_FROM_HU = -950, 130


def report(full: np.ndarray, low: np.ndarray, low_name: str, model: str) -> None:
    smooth = ndimage.gaussian_filter(full, 2, axes=(1, 2))
    is_body = np.stack([ndimage.binary_fill_holes(image > -500) for image in smooth])
    is_lung = is_body & (smooth < -700)
    is_soft = ndimage.minimum_filter((smooth > 20) & (smooth < 100), 5, axes=(1, 2))
    for name, hu in (("full dose", full), (low_name, low)):
        for how, image in (("", hu), (", denoised", keras_lowdose.denoise(hu, model))):
            print(
                f"{name}{how}: {np.mean(image[is_lung] < EMPHYSEMA_BELOW_HU):.1%} of the lung is "
                f"below {EMPHYSEMA_BELOW_HU} HU; {np.mean(image[is_soft] >= CALCIUM_FROM_HU):.2%} "
                f"of soft tissue reaches {CALCIUM_FROM_HU} HU"
            )


def main(model: str = "shipped") -> None:
    full, low = (keras_lowdose.read(TENTH_DOSE / side).values for side in ("full", "low"))
    report(full, low, "real tenth dose", model)
    scan = keras_lowdose.read(CHEST)
    report(scan.values, keras_lowdose.simulate(scan).values, "simulated quarter dose", model)


if __name__ == "__main__":
    main(*sys.argv[1:])
