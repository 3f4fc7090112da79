import numpy as np
import pytest
from builders import phantom, voxels_of
from scipy import ndimage, stats

import keras_lowdose
from keras_lowdose.mri.methods import noisier2noise
from keras_lowdose.mri.noise.estimate import estimate_noise
from keras_lowdose.mri.noise.model import Correlation
from keras_lowdose.mri.noise.rician import remove_floor

CLEAN = np.pad((phantom(4, (64, 64)) + 1000) / 1040, ((0, 0), (16, 16), (16, 16)))
HEAD = CLEAN > 0
PHASE = np.exp(1j * np.linspace(-4, 4, 96))
SIGMA = 0.1


def noise(seed=0, blur=0.0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=CLEAN.shape) + 1j * rng.normal(size=CLEAN.shape)
    values = ndimage.gaussian_filter(values, blur, axes=(1,))
    return SIGMA * values / values.real.std()


def gain_db(result, noisy, clean):
    before, after = (np.nanmean(np.abs(x - clean)[HEAD] ** 2) for x in (noisy, result))
    return 10 * np.log10(before / after)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("form", [np.asarray, np.abs])
def test_level_ramp_and_correlation_of_noise_are_found(form, masked):
    ramp = np.linspace(0.7, 1.4, 96)
    added = noise(blur=0.7)
    volume = form(CLEAN * PHASE + added * ramp) * (HEAD if masked else 1)
    found = estimate_noise(volume, volume != 0)
    assert ("tissue" in found.source) == masked
    assert np.quantile((found.sigma / (SIGMA * ramp))[HEAD], [0.1, 0.9]) == pytest.approx(
        1, abs=0.22
    )
    true = np.corrcoef(added.real[:, 1:].ravel(), added.real[:, :-1].ravel())[0, 1]
    assert found.correlation.neighbours == pytest.approx([0, true, 0], abs=0.12)


def test_drawn_noise_has_the_asked_correlation():
    drawn = Correlation(((0.4,), (0.6, 0.1), ())).draw((8, 6, 40, 40), np.random.default_rng(0))
    assert drawn.std() == pytest.approx(1, abs=0.02)
    lagged = [
        np.mean(np.moveaxis(drawn, a, 0)[1:] * np.moveaxis(drawn, a, 0)[:-1]) for a in (1, 2, 3)
    ]
    assert lagged == pytest.approx([0.4, 0.6, 0], abs=0.03)


def test_rician_floor_is_inverted():
    amplitude = np.array([0.5, 1, 3, 20])
    np.testing.assert_allclose(
        remove_floor(2 * stats.rice.mean(amplitude), 2.0), 2 * amplitude, atol=0.01
    )


def test_complex_scan_is_denoised_alike_at_any_scale_and_every_time():
    noisy = CLEAN * PHASE + noise(blur=0.7)
    result = keras_lowdose.denoise_mri(noisy)
    assert gain_db(result, noisy, CLEAN * PHASE) > 6
    np.testing.assert_array_equal(keras_lowdose.denoise_mri(noisy), result)
    np.testing.assert_allclose(
        keras_lowdose.denoise_mri(noisy * 2.0**-40) * 2.0**40, result, atol=1e-4
    )


def test_masked_slice_keeps_its_zeros_and_its_one_nan():
    noisy = (CLEAN * PHASE + noise()) * HEAD
    noisy[0, 48, 48] = np.nan
    result = keras_lowdose.denoise_mri(noisy[0])
    np.testing.assert_array_equal(np.isnan(result), np.isnan(noisy[0]))
    assert not result[~HEAD[0]].any()
    assert np.nanmean(np.abs(result - CLEAN[0] * PHASE)[HEAD[0]] ** 2) < 0.3 * 2 * SIGMA**2


def test_magnitude_loses_its_rician_bias():
    noisy = np.abs(CLEAN + 4 * noise())
    result, tissue = (
        keras_lowdose.denoise_mri(noisy),
        ndimage.binary_erosion(CLEAN == 1, np.ones((1, 5, 5))),
    )
    assert noisy[tissue].mean() > 1.07
    assert result[tissue].mean() == pytest.approx(1, abs=0.02)


def test_published_method_removes_about_half_the_noise():
    kinds = [type(layer).__name__ for layer in noisier2noise.build_dncnn(2, 0).layers]
    assert (kinds, noisier2noise.EPOCHS) == (["InputLayer", "Conv2D", "Conv2D", "Subtract"], 500)
    noisy = (CLEAN + noise())[0]
    result = keras_lowdose.denoise_mri(noisy, method="noisier2noise")
    assert 0.45 < np.std(result - CLEAN[0]) / np.std(noisy - CLEAN[0]) < 0.7


def test_brain_scan_reaches_bm4d(data):
    noisy, reference, mask = (
        voxels_of(data / f"mri/brain_t2/{name}.nii.gz")
        for name in ("noisy", "reference", "head_mask")
    )
    error = (np.abs(keras_lowdose.denoise_mri(noisy)) - np.abs(reference))[mask > 0]
    assert 10 * np.log10(np.abs(reference).max() ** 2 / np.mean(error**2)) > 32.6
