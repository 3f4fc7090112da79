"""The command as a process, between programs that we did not write."""

import json
import signal
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from builders import LOWDOSE, noisy_pair, read_folder, write_series

import keras_lowdose

from .rig import HOST, dcmtk, free_port, images_in, is_drained, series_uids, tool, wait_for


@contextmanager
def running(*words, **options):
    with subprocess.Popen([*map(str, words)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(spool, forward, port, *options, inside=()):
    words = ["serve", "--spool", spool, "--forward", forward, "--port", port, "--stages", 1]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with running(*inside, *LOWDOSE, *words, *options, **pipes) as process:
        assert process.stdout.readline().startswith(f"Listening as LOWDOSE@{HOST}:{port}")
        yield process


@pytest.fixture
def inside():
    """Put before a command, it runs in a network of loopback alone: Orthanc binds all it finds."""
    script = f"{tool('ip')} link set lo up && echo up && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running(
        tool("unshare"), "--map-root-user", "--net", "sh", "-c", script, **pipes
    ) as holder:
        if holder.stdout.readline() != "up\n":
            pytest.skip("this user may not make a network namespace")
        yield [tool("nsenter"), "--target", holder.pid, "--user", "--net", "--preserve-credentials"]


def test_from_storescu_to_orthanc_twice_gives_one_copy(tmp_path, spool, inside):
    source = write_series(tmp_path / "in", noisy_pair(3)[0])
    keras_lowdose.denoise_files(source, tmp_path / "out", stages=1)
    write_series(source / "scout", noisy_pair()[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    config = {"DicomAet": "ORTHANC", "DicomPort": free_port(), "HttpServerEnabled": False}
    config |= {"StorageDirectory": str(tmp_path / "pacs"), "DicomCheckCalledAet": True}
    (tmp_path / "orthanc.json").write_text(json.dumps(config))
    port, forward = free_port(), f"ORTHANC@{HOST}:{config['DicomPort']}"
    with (
        running(*inside, tool("Orthanc"), tmp_path / "orthanc.json", stderr=subprocess.DEVNULL),
        serving(spool, forward, port, "--quiet-seconds", 0.5, inside=inside) as process,
    ):
        assert dcmtk("echoscu", port, inside=inside) == 0
        for syntax in ("--propose-implicit", "--propose-big"):
            assert dcmtk("storescu", port, syntax, "+sd", "+r", source, inside=inside) == 0
            wait_for(lambda: is_drained(spool))
        process.send_signal(signal.SIGTERM)
        said, _ = process.communicate()
    assert process.returncode == 0
    assert "sent to ORTHANC" in said and "scout" in said and "Traceback" not in said
    stored = [pydicom.dcmread(path) for path in (tmp_path / "pacs").glob("??/??/*")]
    stored.sort(key=lambda one: one.InstanceNumber)
    assert len(series_uids(stored)) == 1
    for result, expected in zip(stored, read_folder(tmp_path / "out"), strict=True):
        assert np.array_equal(result.pixel_array, expected.pixel_array)


def test_killed_after_receiving_and_again_while_sending(tmp_path, spool, pacs):
    source, port = write_series(tmp_path / "in", noisy_pair(3)[0]), free_port()
    in_second_image, killed = threading.Event(), threading.Event()

    def hold_the_second(_):
        if pacs.offers == 2:
            in_second_image.set()
            killed.wait()
        return 0

    pacs.start().answer = hold_the_second
    with serving(spool, pacs.address, port, "--quiet-seconds", 3600):
        assert dcmtk("storescu", port, "+sd", source) == 0
    try:
        with serving(spool, pacs.address, port, "--quiet-seconds", 0.1):
            wait_for(in_second_image.is_set)
    finally:
        killed.set()
    with serving(spool, pacs.address, port) as process:
        assert "3 slice(s) denoised" in process.stdout.readline()
    assert len(series_uids(pacs.holding(3))) == 1
    assert not images_in(spool)
