import gc
import logging
import signal
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
from builders import TINY, noisy_pair, write_series
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The real scans, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real scans are not beside this checkout")
    return folder


@dataclass
class Run:
    code: int
    out: str
    err: str

    def refused(self, *words):
        """One line, a non-zero exit, and every one of `words` in the line."""
        assert self.code == 1
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("Error: ")
        for word in words:
            assert str(word) in line
        return True


@pytest.fixture
def lowdose(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    from keras_lowdose.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lowdose", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop, warnings.catch_warnings():
            main()
        logging.getLogger("keras_lowdose").handlers.clear()
        return Run(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def series(tmp_path):
    """A DICOM folder of three noisy slices."""
    return write_series(tmp_path / "scan", noisy_pair(3)[0])


@pytest.fixture(scope="session")
def trees(tmp_path_factory):
    """low/ and full/ trees of three patients."""
    root = tmp_path_factory.mktemp("trees")
    for number in range(3):
        for side, hu in zip(("low", "full"), noisy_pair(2, seed=number), strict=True):
            write_series(root / side / f"P{number}", hu, PatientID="Anonymous")
    return root / "low", root / "full"


@pytest.fixture(scope="session")
def tiny_model(trees, tmp_path_factory):
    import keras_lowdose

    out = tmp_path_factory.mktemp("models") / "tiny"
    keras_lowdose.train(*trees, out, recipe=keras_lowdose.load_recipe("ct1", **TINY))
    return out
