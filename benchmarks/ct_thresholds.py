"""How two threshold measures move with noise, and with denoising. Takes a model, or none."""

import sys

import numpy as np
from common import DATA
from scipy import ndimage

import keras_lowdose

CHEST = DATA / "ct/normal_dose/lidc0003_2.5mm_standard.nii.gz"
EMPHYSEMA_BELOW_HU, CALCIUM_FROM_HU = -950, 130


def main(model: str = "shipped") -> None:
    scan = keras_lowdose.read(CHEST)
    full, low = scan.values, keras_lowdose.simulate(scan, dose=0.25).values
    smooth = ndimage.gaussian_filter(full, 2, axes=(1, 2))
    is_body = np.stack([ndimage.binary_fill_holes(image > -500) for image in smooth])
    is_lung = is_body & (smooth < -700)
    is_soft = ndimage.minimum_filter((smooth > 20) & (smooth < 100), 5, axes=(1, 2))
    for name, hu in (("routine dose", full), ("quarter dose", low)):
        for how, image in (("", hu), (", denoised", keras_lowdose.denoise(hu, model))):
            print(
                f"{name}{how}: {np.mean(image[is_lung] < EMPHYSEMA_BELOW_HU):.1%} of the lung is "
                f"below {EMPHYSEMA_BELOW_HU} HU; {np.mean(image[is_soft] >= CALCIUM_FROM_HU):.2%} "
                f"of soft tissue reaches {CALCIUM_FROM_HU} HU"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
