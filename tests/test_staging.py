import json
import os
import shutil
import stat

import nibabel
import numpy as np
import onnx
import pytest
from builders import snapshot
from PIL import Image

from keras_lowdose.core.errors import InputError
from keras_lowdose.core.staging import claim, locked

VOXELS = np.arange(24, dtype=np.int16).reshape(2, 3, 4)


def save_nifti(path):
    nibabel.save(nibabel.Nifti1Image(VOXELS, np.eye(4)), path)


def nifti_is_whole(path):
    return np.array_equal(nibabel.load(path).get_fdata(), VOXELS)


FORMATS = {
    "x.nii": (save_nifti, nifti_is_whole),
    "x.nii.gz": (save_nifti, nifti_is_whole),
    "x.hdr": (save_nifti, nifti_is_whole),
    "x.npy": (lambda p: np.save(p, VOXELS), lambda p: np.array_equal(np.load(p), VOXELS)),
    "x.png": (lambda p: Image.new("L", (3, 2)).save(p), lambda p: Image.open(p).verify() is None),
    "x.json": (lambda p: p.write_text('{"a": 1}'), lambda p: json.loads(p.read_text()) == {"a": 1}),
    "x.html": (lambda p: p.write_text("<p>a</p>"), lambda p: p.read_text().startswith("<p>a</p>")),
    "x.onnx": (
        lambda p: onnx.save(onnx.ModelProto(doc_string="a"), p),
        lambda p: onnx.load(p).doc_string == "a",
    ),
}


def write_file(out, overwrite=False):
    with claim(inputs=[], overwrite=overwrite) as outputs:
        beside = ["x.img"] if out.suffix == ".hdr" else []
        FORMATS[f"x{''.join(out.suffixes)}"][0](outputs.file(out, beside=beside))


def write_folder(out, overwrite=False, inputs=(), meanwhile=lambda: None):
    with claim(inputs=inputs, overwrite=overwrite) as outputs:
        draft = outputs.folder(out)
        (draft / "part").mkdir(parents=True)
        save_nifti(draft / "part/x.nii")
        (draft / "card.json").write_text("{}")
        (draft / "history.csv").write_text("1,2")
        meanwhile()


@pytest.mark.parametrize("name", FORMATS)
def test_sealed_file_opens_and_is_replaced_only_while_unchanged(tmp_path, name):
    out = tmp_path / name
    write_file(out)
    assert FORMATS[name][1](out)
    with pytest.raises(InputError, match="exists"):
        write_file(out)
    write_file(out, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} - {"x.img"} == {name}
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        for at in (4 if name != "x.nii.gz" else -20, len(whole) // 2, -1):
            changed = bytearray(whole)
            changed[at] ^= 0x40
            path.write_bytes(changed)
            with pytest.raises(InputError, match="not an earlier result"):
                write_file(out, overwrite=True)
            assert path.read_bytes() == changed
        path.write_bytes(whole)


def test_copied_result_is_still_ours(tmp_path):
    write_folder(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    write_folder(tmp_path / "b", overwrite=True)
    assert nifti_is_whole(tmp_path / "b/part/x.nii")


@pytest.mark.parametrize(
    "touch",
    [
        lambda out: (out / "history.csv").write_text("1,3"),
        lambda out: shutil.copy(out / "history.csv", out / "kept.csv"),
        lambda out: (out / "todo").mkdir(),
        lambda out: (out / "empty.txt").touch(),
        lambda out: (out / "link").symlink_to(out / "part"),
        lambda out: write_file(out / "x.html"),
        lambda out: write_folder(out / "second"),
    ],
)
@pytest.mark.parametrize("during_the_run", [False, True])
def test_folder_with_anything_else_in_it_is_kept(tmp_path, touch, during_the_run):
    out, before = tmp_path / "out", {}

    def change():
        touch(out)
        before.update(snapshot(out))

    write_folder(out)
    if not during_the_run:
        change()
    with pytest.raises(InputError, match=r"Move it|Name that one"):
        write_folder(out, True, meanwhile=change if during_the_run else lambda: None)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["out/mine.txt", "p.png"])
def test_file_that_appears_during_a_run_survives_and_nothing_is_placed(tmp_path, name):
    with pytest.raises(InputError, match="during the run"), claim(inputs=[]) as outputs:
        outputs.folder(tmp_path / "out").mkdir()
        FORMATS["x.png"][0](outputs.report(tmp_path / "p.png", ".png"))
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    assert snapshot(tmp_path) == {tmp_path / name: b"mine"}


def test_second_run_is_locked_out_and_nothing_is_left_behind(tmp_path):
    out = tmp_path / "new/deep/out"
    with locked(out), pytest.raises(InputError, match="Another run"):
        write_folder(out)
    assert not any(tmp_path.iterdir())


def test_result_that_a_killed_run_had_set_aside_comes_back(tmp_path):
    write_folder(tmp_path / "out")
    before = snapshot(tmp_path)
    with locked(tmp_path / "out") as holder:
        pass
    (holder / ".earlier").mkdir(parents=True)
    (tmp_path / "out").rename(holder / ".earlier/out")
    with pytest.raises(InputError, match="exists"):
        write_folder(tmp_path / "out")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("linked", "out"), [("a/part/x.nii", "a"), ("a/part", "a/part/new")])
def test_output_may_not_touch_what_an_input_links_to(tmp_path, linked, out):
    write_folder(tmp_path / "a")
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/link").symlink_to(tmp_path / linked)
    with pytest.raises(InputError, match="overlaps the input"):
        write_folder(tmp_path / out, True, [tmp_path / "in"])


def test_link_loop_is_refused(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="leads back to itself"):
        write_folder(tmp_path / "loop")


def test_permissions_are_ordinary_unless_the_user_set_them(tmp_path):
    (tmp_path / "ordinary").mkdir()
    (tmp_path / "private").mkdir(mode=0o700)
    for name in ("out", "private"):
        write_folder(tmp_path / name)
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    assert os.name != "posix" or stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o700
