"""What a derived header keeps, and how it says where it came from."""

import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from builders import dicom_slice, edit, enhanced, item, read_folder, save
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

import keras_lowdose
from keras_lowdose.scans.series import Derivation

SYNTAXES = [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
STORED = np.zeros((4, 4), "<i2")


def rewritten(source, out, label="new", **options):
    scan = keras_lowdose.read(source)
    keras_lowdose.write(replace(scan, derivation=Derivation(label, "Text.", **options)), out)
    return out


def with_bytes(path, dataset, syntax, values):
    """Save with placeholders, and put in the bytes that pydicom would not write."""
    content = save(dataset, path, syntax).read_bytes()
    for placeholder, value in values.items():
        assert placeholder.encode() in content and len(placeholder) == len(value)
        content = content.replace(placeholder.encode(), value)
    path.write_bytes(content)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(
    ("character_set", "text"),
    [
        ("ISO_IR 192", b"M\xfcller^J\xf6rg "),
        (None, b"M\xfcller^J\xf6rg "),
        ("ISO_IR 13", b"\xd4\xcf\xc0\xde CT^\xc0\xdb\xb3 "),
        (["", "ISO 2022 IR 87"], b"A=\x1b$B;3ED\x1b(B"),
    ],
)
def test_text_and_private_values_survive_byte_for_byte(tmp_path, syntax, character_set, text):
    mark, odd = "t" * len(text), b"\1\2\3\4\5\6"
    dataset = dicom_slice(STORED, PatientName=mark, SeriesDescription=mark, InstitutionName=mark)
    if character_set:
        dataset.SpecificCharacterSet = character_set
    dataset.ContributingEquipmentSequence = item(Manufacturer=mark)
    # The dictionary knows this one as a double, which six bytes cannot be.
    dataset.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0E, "OB", b"oooooo")
    dataset.private_block(0x7FE1, "AFTER PIXELS", create=True).add_new(1, "LO", mark)
    source = with_bytes(tmp_path / "in", dataset, syntax, {mark: text, "oooooo": odd})
    result = pydicom.dcmread(rewritten(source, tmp_path / "out.dcm"))
    for tag in ("PatientName", "InstitutionName", 0x7FE11001):
        assert result.get_item(tag).value == text
    assert result.ContributingEquipmentSequence[0].get_item("Manufacturer").value == text
    assert result.get_item(0x0019100E).value == odd
    assert result.get_item("SeriesDescription").value.rstrip() == text.rstrip() + b" new"
    assert result.ImagePositionPatient == [-20, -30, 0] and result.Rows == 4


@pytest.mark.parametrize("character_set", ["ISO_IR 192", "GB18030", ["", "ISO 2022 IR 87"]])
def test_long_description_is_cut_between_characters_and_keeps_the_label(tmp_path, character_set):
    tags = {"SpecificCharacterSet": character_set, "SeriesDescription": "a" + "山" * 20}
    source, label = save(dicom_slice(STORED, **tags), tmp_path / "in"), "x" * 40
    result = pydicom.dcmread(rewritten(source, tmp_path / "out.dcm", label))
    assert len(result.get_item("SeriesDescription").value) <= 64
    start, ending = result.SeriesDescription.split()
    assert ending == label and len(start) > 5 and tags["SeriesDescription"].startswith(start)


def test_sequence_of_unknown_vr_is_still_derived(tmp_path):
    dataset = enhanced([dicom_slice(STORED, z) for z in (0, 3)], [{}, {}])
    tag = Tag("PerFrameFunctionalGroupsSequence")
    content = pydicom.dcmread(save(dataset, tmp_path / "in", SYNTAXES[0])).get_item(tag).value
    dataset = pydicom.dcmread(save(dataset, tmp_path / "in"))
    dataset[tag] = RawDataElement(tag, "UN", len(content), content, 0, False, True)
    dataset.save_as(tmp_path / "in")
    result = pydicom.dcmread(rewritten(tmp_path / "in", tmp_path / "out.dcm"))
    assert result[tag][1].PlanePositionSequence[0].ImagePositionPatient == [-20, -30, 3]


def test_results_name_their_equipment_and_only_denoising_is_smoothing(lowdose, series, tmp_path):
    lowdose("simulate", series, "lower")
    lowdose("denoise", "lower", "out")
    lower, result = (read_folder(tmp_path / name)[0] for name in ("lower", "out"))
    assert lower.DerivationCodeSequence[0].CodeMeaning != "Smoothing"
    assert result.DerivationCodeSequence[0].CodeValue == "113087"
    assert lower.ContentQualification == result.ContentQualification == "RESEARCH"
    first, second = result.ContributingEquipmentSequence
    assert first.ContributionDescription.startswith("Noise added")
    assert second.Manufacturer == "keras-lowdose"
    assert second.PurposeOfReferenceCodeSequence[0].CodeValue == "109102"


@pytest.mark.parametrize("removed", ["DerivationDescription", "ContributingEquipmentSequence"])
def test_of_source_and_result_only_the_source_is_denoised(lowdose, series, tmp_path, removed):
    lowdose("denoise", series, "first")
    for number, dataset in enumerate(read_folder(tmp_path / "first")):
        dataset.preamble, dataset.SeriesDescription = None, "renamed"
        del dataset[removed]
        save(dataset, series / f"from_pacs{number}", uid.ImplicitVRLittleEndian)
    assert "denoised already" in lowdose("denoise", series, "second").out
    sources = [dataset.SourceImageSequence[0] for dataset in read_folder(tmp_path / "second")]
    expected = [pydicom.dcmread(series / f"IM{index}").SOPInstanceUID for index in range(3)]
    assert [source.ReferencedSOPInstanceUID for source in sources] == expected


def test_repeatable_uids_depend_on_nothing_but_the_source_and_the_seed(series, tmp_path):
    def uids(source, name, **options):
        results = read_folder(rewritten(source, tmp_path / name, **options))
        return [(d.StudyInstanceUID, d.SeriesInstanceUID, d.SOPInstanceUID) for d in results]

    for path in series.iterdir():
        edit(path, lambda d: d.update({"StudyInstanceUID": "", "SOPInstanceUID": "1.2.3"}))
    late = shutil.copy(series / "IM2", tmp_path / "late")
    edit(late, lambda dataset: dataset.compress(uid.RLELossless, generate_instance_uid=False))
    whole = uids(series, "whole", uid_seed="A")
    assert len(set(whole)) == 3
    assert uids(late, "rest", uid_seed="A") == whole[2:]
    edit(late, lambda dataset: dataset.update({"AcquisitionNumber": 2}))
    other_phase = uids(late, "phase", uid_seed="A")
    edit(
        late, lambda d: d.compress(uid.RLELossless, d.pixel_array + 1, generate_instance_uid=False)
    )
    assert len({*whole, *other_phase, *uids(late, "pixels", uid_seed="A")}) == 5
    assert not set(uids(series, "a")) & set(uids(series, "b") + whole)
