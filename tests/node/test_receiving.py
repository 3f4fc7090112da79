"""What the node takes, what it drops, and what becomes of a series."""

import numpy as np
import pydicom
import pytest
from builders import noisy_pair, read_folder, write_series
from pydicom import uid
from pynetdicom import build_context

import keras_lowdose
from keras_lowdose.scans.formats.dicom.pixels import TRANSFER_SYNTAXES

from .rig import (
    associate,
    images_in,
    is_drained,
    node,
    send,
    series_uids,
    small_series,
    source_uids,
    wait_for,
)


def pixels(datasets):
    return np.stack([one.pixel_array for one in datasets])


def test_a_series_over_several_associations_is_what_denoise_makes(tmp_path, spool, pacs, log):
    sent = small_series(tmp_path / "in", 3)
    keras_lowdose.denoise_files(tmp_path / "in", tmp_path / "out", blend=0.5, stages=1)
    with node(spool, pacs.start(), blend=0.5, quiet_seconds=3600) as port:
        assert send(port, sent[2:]) + send(port, sent[:2]) == [0, 0, 0]
        assert len(images_in(spool)) == 3
        assert not pacs.stored
    with node(spool, pacs, blend=0.5):
        results = pacs.holding(3)
        wait_for(lambda: log("sent to PACS"))
    assert np.array_equal(pixels(results), pixels(read_folder(tmp_path / "out")))
    assert not np.array_equal(pixels(results), pixels(sent))
    assert results[0].file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    (series_uid,) = series_uids(results)
    assert log("Series") == [
        f"Series 2 from SCANNER: 3 slice(s) denoised at blend 0.5 into series {series_uid}, "
        "sent to PACS."
    ]
    assert {path.name for path in spool.rglob("*") if path.is_file()} <= {"spool.json", "lock"}


def test_late_slices_and_resends_join_the_series_and_another_blend_does_not(tmp_path, spool, pacs):
    sent = small_series(tmp_path / "in", 3)
    with node(spool, pacs.start()) as port:
        send(port, sent[1:])
        pacs.holding(2)
        send(port, sent[:1])
        assert len(series_uids(pacs.holding(3))) == 1
    with node(tmp_path / "another spool", pacs) as port:
        for one in sent:
            one.compress(uid.RLELossless, generate_instance_uid=False)
        send(port, sent)
        wait_for(lambda: len(pacs.stored) >= 6)
        assert source_uids(pacs.holding(3)) == sorted(one.SOPInstanceUID for one in sent)
    with node(spool, pacs, blend=0.4) as port:
        send(port, sent)
        assert len(series_uids(pacs.holding(6))) == 2


def test_late_slices_keep_the_blend_that_a_noise_level_chose(tmp_path, spool, pacs):
    low, full = noisy_pair(2, (128, 128))
    first, late = read_folder(write_series(tmp_path / "in", [low[0], full[1]]))
    with node(spool, pacs.start(), noise_hu=20) as port:
        send(port, [first])
        wait_for(lambda: pacs.stored and is_drained(spool))
    with node(spool, pacs, noise_hu=20) as port:
        send(port, [late])
        results = pacs.holding(2)
    assert len(series_uids(results)) == 1
    assert results[0].DerivationDescription == results[1].DerivationDescription
    with node(tmp_path / "another spool", pacs, noise_hu=20) as port:
        send(port, [late])
        assert len(series_uids(pacs.holding(3))) == 2  # on its own, it does get another blend
    stored = b"".join(path.read_bytes() for path in spool.rglob("*") if path.is_file())
    assert not any(text.encode() in stored for text in ("ID-4711", first.SeriesInstanceUID))


def test_scouts_other_objects_and_results_are_acknowledged_and_dropped(tmp_path, spool, pacs, log):
    others = small_series(tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    private, retired = "1.3.12.2.1107.5.9.1", "1.2.840.10008.5.1.4.1.1.6"
    for count, kind in enumerate((uid.MRImageStorage, uid.XRayRadiationDoseSRStorage)):
        others += small_series(tmp_path / f"other{count}", 1, SOPClassUID=kind)
    for kind in (private, retired):
        others += small_series(tmp_path / kind, 1, SOPClassUID=kind)
    with node(spool, pacs.start()) as port:
        assert send(port, others + small_series(tmp_path / "in", 1)) == [0] * 7
        assert send(port, pacs.holding(1)) == [0]
        wait_for(lambda: log("denoised already") and is_drained(spool))
    assert pacs.offers == 1
    assert not images_in(spool)
    for reason in ("scout", "MR Image", "Dose SR", "private", "Ultrasound"):
        assert any(reason in line for line in log("skipped"))


def test_filter_picks_whole_series(tmp_path, spool, pacs, log):
    def series(name, description, *thicknesses):
        datasets = small_series(tmp_path / name, len(thicknesses), SeriesDescription=description)
        for one, thickness in zip(datasets, thicknesses, strict=True):
            one.SliceThickness = thickness
        return datasets

    taken = series("a", "ABD C+ 1.0 Br40", "1.00000002", 5, 5)
    left = series("b", "Abd C+ Br40", 5) + series("c", "Abd CC Br40", 1)
    left += series("d", "Abd C+ Br40 mip", 1) + series("e", "", 1)
    options = {"description": ["head", "c+*br?0"], "exclude": "MIP", "max_thickness_mm": 1}
    with node(spool, pacs.start(), quiet_seconds=3600) as port:
        send(port, taken[:2] + left)
    with node(spool, pacs, **options) as port:
        wait_for(lambda: len(log("left out by the filter")) == 4 and len(pacs.stored) == 2)
        send(port, taken[2:])
        assert source_uids(pacs.holding(3)) == sorted(one.SOPInstanceUID for one in taken)
        wait_for(lambda: is_drained(spool))
    assert not images_in(spool)


def test_two_images_of_one_uid_both_arrive(tmp_path, spool, pacs):
    with node(spool, pacs.start()) as port:
        send(port, small_series(tmp_path / "in", 2, SOPInstanceUID="1.2.3"))
        assert len(series_uids(pacs.holding(2))) == 1


def test_values_that_cannot_be_hu_are_set_aside_unless_assumed(tmp_path, spool, pacs, log):
    sent = small_series(tmp_path / "in", 1)
    del sent[0].RescaleIntercept, sent[0].RescaleSlope
    with node(spool, pacs.start()) as port:
        send(port, sent)
        wait_for(lambda: log("not in HU"))
    with node(spool, pacs, assume_hu=True) as port:
        send(port, sent)
        pacs.holding(1)


def test_ct_is_accepted_in_what_we_read_and_without_loss_where_offered(spool, pacs):
    offers = [[syntax] for syntax in TRANSFER_SYNTAXES] + [[uid.MPEG2MPML]]
    offers += [[uid.JPEGExtended12Bit, uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]]
    contexts = [build_context(uid.CTImageStorage, syntaxes) for syntaxes in offers]
    contexts += [build_context(uid.VideoEndoscopicImageStorage, uid.MPEG2MPML)]
    contexts += [build_context("1.2.840.10008.1.20.1")]  # storage commitment
    with node(spool, pacs) as port:
        association = associate(port, contexts)
        association.release()
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted[:-2] == list(TRANSFER_SYNTAXES)
    assert accepted[-2] in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
    assert accepted[-1] == uid.MPEG2MPML
    assert len(association.rejected_contexts) == 2


def test_every_real_transfer_syntax_and_an_enhanced_image(data, spool, pacs):
    files = [
        *(data / "ct/odd/transfer_syntaxes").iterdir(),
        data / "ct/odd/enhanced_multiframe.dcm",
    ]
    sent = [pydicom.dcmread(path) for path in files]
    sent = [one for one in sent if one.file_meta.TransferSyntaxUID in TRANSFER_SYNTAXES]
    assert len(sent) >= 14
    for one in sent:
        one.SeriesInstanceUID, one.SOPInstanceUID = uid.generate_uid(), uid.generate_uid()
    sent[-1].ImageType[2] = "VOLUME"  # the enhanced image is a scout
    with node(spool, pacs.start(), blend=0) as port:
        assert send(port, sent) == [0] * len(sent)
        wait_for(lambda: is_drained(spool))
    assert len(series_uids(pacs.stored)) == len(sent)


@pytest.mark.filterwarnings("ignore")
def test_no_header_reaches_a_path_or_the_log(tmp_path, spool, pacs, log):
    odd = {"SeriesDescription": "Test^Phantom\nError: forged", "SeriesInstanceUID": "../../out"}
    good = small_series(tmp_path / "a", 1, SOPInstanceUID="../../../x", **odd)
    units = small_series(tmp_path / "b", 1, RescaleType="Z\nError: forged")
    (damaged,) = small_series(tmp_path / "c", 1)
    damaged.add_new("RescaleSlope", "LO", "Test^Phantom ID-4711")
    before = set(tmp_path.rglob("*"))
    with node(spool, pacs.start()) as port:
        assert send(port, [*good, *units, damaged]) == [0, 0, 0]
        wait_for(lambda: len(log("Series 2")) == 3)
    assert all(path.is_relative_to(spool) for path in set(tmp_path.rglob("*")) - before)
    assert log("set aside in")
    assert not any(log(text) for text in ("\n", "Phantom", "ID-4711"))
