import numpy as np
import pytest
from builders import hu_of, noisy_pair, phantom, read_folder, write_series
from scipy import ndimage

import keras_lowdose
from keras_lowdose.scans.pairs import find_pairs
from keras_lowdose.simulation.projection import Projector


def test_projection_of_a_gaussian_has_its_closed_form_and_inverts():
    projector = Projector((96, 64), (0.5, 0.8))
    down, across = np.ogrid[-48:48, -32:32]
    image = np.exp(-((0.5 * down) ** 2 + (0.8 * across) ** 2) / (2 * 3**2))
    sinogram = projector.project(image)
    expected = np.sqrt(2 * np.pi) * 3 * np.exp(-(projector.offset_mm**2) / (2 * 3**2))
    np.testing.assert_allclose(sinogram, np.broadcast_to(expected, sinogram.shape), atol=0.01)
    np.testing.assert_allclose(projector.reconstruct(sinogram), image, atol=0.01)


def test_noise_grows_as_dose_falls_has_no_mean_and_follows_the_seed():
    full = noisy_pair(1, (160, 160))[1, 0]
    body = phantom(1, (160, 160))[0] == 40
    half, quarter = (keras_lowdose.simulate(full, dose) - full for dose in (0.5, 0.25))
    assert 1.7 < quarter[body].std() / half[body].std() < 2.3
    assert abs(quarter[body].mean()) < 0.5
    np.testing.assert_array_equal(keras_lowdose.simulate(full, 0.25) - full, quarter)
    assert np.any(keras_lowdose.simulate(full, 0.25, seed=1) - full != quarter)
    np.testing.assert_array_equal(keras_lowdose.simulate(full, 1), full)


def test_command_keeps_padding_and_serves_slices_of_air(lowdose, tmp_path):
    hu = noisy_pair(2, (128, 128))[1]
    hu[0], hu[:, :3] = -1000, -3024
    write_series(tmp_path / "in", hu)
    assert lowdose("simulate", "in", "out").code == 0
    added = hu_of(tmp_path / "out") - hu
    assert not added[:, :3].any()
    assert 0 < added[0].std() < added[1].std()
    assert "simulated 25% dose" in read_folder(tmp_path / "out")[0].SeriesDescription
    assert lowdose("simulate", "in", "x", "--dose", 25).refused("0.01 to 1")
    write_series(tmp_path / "clean", phantom(1, (128, 128)))
    assert lowdose("simulate", "clean", "x").refused("cannot be measured")


def test_simulated_quarter_dose_is_within_15_percent_of_the_real_one(data):
    for pair in find_pairs(data / "ct/train/low", data / "ct/train/full"):
        low, full = (piece.values for piece in pair.read(1))
        body = ndimage.binary_fill_holes(ndimage.gaussian_filter(full, 2) > -500)
        simulated = keras_lowdose.simulate(full, spacing_mm=pair.full.planes[1].spacing_mm)
        assert (simulated - full)[body].std() == pytest.approx((low - full)[body].std(), rel=0.15)


@pytest.mark.parametrize("noise_hu", [5, 100, 200, 300])
def test_quarter_dose_doubles_any_noise_and_keeps_the_mean(noise_hu):
    radius = np.hypot(*np.ogrid[-128:128, -128:128])
    water, middle = np.where(radius < 110, 0, -1000), radius < 90
    hu = np.maximum(water + np.random.default_rng(0).normal(0, noise_hu, water.shape), -1024)
    lower = np.stack([keras_lowdose.simulate(hu, seed=seed) for seed in range(4)])
    assert lower[:, middle].std() / hu[middle].std() == pytest.approx(2, abs=0.2)
    assert abs((lower - hu)[:, middle].mean()) < 0.01 * noise_hu
    assert (lower.min() >= -1024.01) == (hu.min() == -1024)


def test_slice_of_1792_pixels_is_simulated():
    radius = np.hypot(*np.ogrid[-896:896, -896:896])
    hu = np.where(radius < 800, 0, -1000) + np.random.default_rng(0).normal(0, 10, radius.shape)
    lower = keras_lowdose.simulate(hu, spacing_mm=(0.2, 0.2))
    assert lower[radius < 700].std() == pytest.approx(20, rel=0.15)
