import numpy as np
import pydicom
import pytest
from builders import phantom, save_nifti, voxels_of
from scipy import ndimage, stats

import keras_lowdose
from keras_lowdose import InputError
from keras_lowdose.mri.methods import noisier2noise
from keras_lowdose.mri.noise.estimate import estimate_noise
from keras_lowdose.mri.noise.model import Correlation
from keras_lowdose.mri.noise.rician import remove_floor
from keras_lowdose.mri.phase import PhaseScale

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


@pytest.mark.parametrize(
    ("lowest", "turn", "whole"),
    [
        (-np.pi, 2 * np.pi, False),
        (0, 2 * np.pi, False),
        (-0.00367, 0.00734, False),
        (-4096, 8192, True),
        (0, 4096, True),
    ],
)
def test_phase_units_are_recognised(lowest, turn, whole):
    stored = np.random.default_rng(0).uniform(lowest, lowest + turn, (50, 50))
    scale = PhaseScale.of(np.floor(stored) if whole else stored, "phase")
    assert (scale.lowest, scale.turn) == pytest.approx((lowest, turn), rel=0.01)
    np.testing.assert_allclose(
        scale.to_stored(scale.to_unit(stored))[1], stored[1], atol=turn / 1e4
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


def test_repeats_have_their_own_sigma_and_can_be_averaged(lowdose, tmp_path):
    repeats = np.stack([CLEAN * PHASE + noise(0), (CLEAN * PHASE + 2 * noise(1)) * 1j])
    save_nifti(tmp_path / "in.nii", repeats.T.astype(np.complex64))
    run = lowdose("denoise-mri", "in.nii", "each.nii", "--preview", "p.png")
    sigmas = [float(line.split()[3]) for line in run.out.splitlines()[:2]]
    assert sigmas == pytest.approx([SIGMA, 2 * SIGMA], rel=0.05)
    lowdose("denoise-mri", "in.nii", "mean.nii", "--average")
    each, mean = (voxels_of(tmp_path / name).T for name in ("each.nii", "mean.nii"))
    assert (each.shape, mean.shape, each.dtype) == (repeats.shape, CLEAN.shape, np.complex64)
    assert gain_db(mean, each[0], CLEAN * PHASE) > 0.2


def test_magnitude_with_phase_and_npy_come_back_in_their_form(lowdose, tmp_path):
    noisy = (CLEAN * PHASE + noise()).T.astype(np.complex64)
    np.save(tmp_path / "in.npy", noisy)
    save_nifti(tmp_path / "mag.nii", np.abs(noisy))
    save_nifti(tmp_path / "ph.nii", np.floor(np.angle(noisy) * 4096 / np.pi).astype(np.int16))
    lowdose("denoise-mri", "in.npy", "out.npy")
    assert lowdose("denoise-mri", "mag.nii", "out.nii", "--phase", "ph.nii").code == 0
    joined = voxels_of(tmp_path / "out.nii") * np.exp(
        1j * np.pi / 4096 * voxels_of(tmp_path / "out_phase.nii")
    )
    for result in (joined, np.load(tmp_path / "out.npy")):
        assert gain_db(result.T, noisy.T, CLEAN * PHASE) > 8
    assert lowdose("denoise-mri", "ph.nii", "x.nii", "--phase", "mag.nii").refused("no magnitude")
    assert lowdose("denoise-mri", "mag.nii", "ph.nii", "--phase", "ph.nii", "--overwrite").refused(
        "overlaps"
    )


def test_published_method_removes_about_half_the_noise():
    kinds = [type(layer).__name__ for layer in noisier2noise.build_dncnn(2, 0).layers]
    assert (kinds, noisier2noise.EPOCHS) == (["InputLayer", "Conv2D", "Conv2D", "Subtract"], 500)
    noisy = (CLEAN + noise())[0]
    result = keras_lowdose.denoise_mri(noisy, method="noisier2noise")
    assert 0.45 < np.std(result - CLEAN[0]) / np.std(noisy - CLEAN[0]) < 0.7


def test_what_cannot_be_denoised_is_refused(lowdose, series, tmp_path):
    save_nifti(tmp_path / "clean.nii", CLEAN.T)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    assert lowdose("denoise-mri", "clean.nii", "out.nii").refused("--sigma")
    assert lowdose("denoise-mri", "clean.nii", "out.nii", "--sigma", -1).refused("above 0")
    assert lowdose("denoise-mri", "clean.nii", "out.nii", "--method", "x").refused("noisier2noise")
    assert lowdose("denoise-mri", "objects.npy", "out.npy").refused("objects.npy")
    assert lowdose("denoise-mri", series, "out").refused("lowdose denoise")
    assert lowdose("denoise-mri", "clean.nii", "out.nii", "--sigma", 0.01).code == 0
    with pytest.raises(InputError, match="at least 16"):
        keras_lowdose.denoise_mri(np.ones((8, 8)))


def test_brain_scan_reaches_bm4d(data):
    noisy, reference, mask = (
        voxels_of(data / f"mri/brain_t2/{name}.nii.gz")
        for name in ("noisy", "reference", "head_mask")
    )
    error = (np.abs(keras_lowdose.denoise_mri(noisy)) - np.abs(reference))[mask > 0]
    assert 10 * np.log10(np.abs(reference).max() ** 2 / np.mean(error**2)) > 32.6


def test_field_map_gives_derived_magnitude_and_phase_series(lowdose, data, tmp_path):
    assert lowdose("denoise-mri", data / "mri/odd/magnitude_and_phase_dicom.zip", "out").code == 0
    folders = sorted((tmp_path / "out").iterdir())
    assert [len(list(folder.iterdir())) for folder in folders] == [72, 36]
    assert [pydicom.dcmread(f / "00001.dcm").ImageType[:3:2] for f in folders] == [
        ["DERIVED", "M"],
        ["DERIVED", "P"],
    ]


def test_crop_without_background_keeps_its_scale(lowdose, data, tmp_path):
    magnitude, phase = data / "mri/odd/crop_mag.nii", data / "mri/odd/crop_phase.nii"
    assert "flat tissue" in lowdose("denoise-mri", magnitude, "out.nii", "--phase", phase).out
    assert voxels_of(tmp_path / "out.nii").mean() == pytest.approx(
        voxels_of(magnitude).mean(), rel=0.005
    )
    assert (
        np.median(np.abs(voxels_of(tmp_path / "out_phase.nii") - voxels_of(phase))) < 0.00367 / 50
    )
