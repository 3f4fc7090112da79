"""`lowdose serve` against `lowdose denoise` on the same ten series: slices a second, and memory.

    python benchmarks/node.py [slices in a series]

DCMTK's storescu and Orthanc run on the same cores, and their time counts against the node. It all
runs in a network namespace of its own, since Orthanc listens on every interface. Linux only.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pydicom
from common import DATA, LOWDOSE, measure, print_machine
from pydicom.uid import generate_uid

SERIES, SENDERS = 10, 4
NODE_PORT, PACS_PORT = 11112, 4242
PATIENCE_SECONDS = 900


def write_series(folder: Path, slices: int) -> list[Path]:
    with zipfile.ZipFile(DATA / "ct/L109_quarter_dose.zip") as archive:
        names = sorted(name for name in archive.namelist() if not name.endswith("/"))
        datasets = [pydicom.dcmread(archive.open(name)) for name in names[:slices]]
    folders = [folder / f"{number}" for number in range(SERIES)]
    for one in folders:
        one.mkdir(parents=True)
        series_uid = generate_uid()
        for index, dataset in enumerate(datasets):
            dataset.SeriesInstanceUID, dataset.SOPInstanceUID = series_uid, generate_uid()
            dataset.save_as(one / f"{index}.dcm", enforce_file_format=True)
    return folders


@contextmanager
def running(*words: object) -> Iterator[subprocess.Popen[str]]:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*map(str, words)], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def read_until(process: subprocess.Popen[str], text: str) -> None:
    if not any(text in line for line in process.stdout):
        sys.exit(f"{process.args[0]} ended before it said {text!r}")


@contextmanager
def orthanc(folder: Path) -> Iterator[None]:
    folder.mkdir()
    config = {"DicomPort": PACS_PORT, "HttpServerEnabled": False, "StorageDirectory": str(folder)}
    (folder / "orthanc.json").write_text(json.dumps(config))
    with running("/usr/sbin/Orthanc", folder / "orthanc.json") as process:
        read_until(process, "Orthanc has started")
        yield


@contextmanager
def node(spool: Path, quiet_seconds: float) -> Iterator[subprocess.Popen[str]]:
    options = ["--spool", spool, "--port", NODE_PORT, "--quiet-seconds", quiet_seconds]
    with running(
        *LOWDOSE, "serve", "--forward", f"PACS@127.0.0.1:{PACS_PORT}", *options
    ) as process:
        read_until(process, "Listening")
        yield process


def send(folders: list[Path]) -> None:
    storescu = ["/usr/bin/storescu", "-aec", "LOWDOSE", "+sd", "127.0.0.1", str(NODE_PORT)]
    senders = [subprocess.Popen([*storescu, *folders[turn::SENDERS]]) for turn in range(SENDERS)]
    if any(sender.wait(PATIENCE_SECONDS) for sender in senders):
        sys.exit("storescu failed")


def peaks_while_delivering(process: subprocess.Popen[str], slices: int) -> list[float]:
    """The node's peak memory in MB at each delivery, until the PACS has so many slices."""
    peaks_mb = []
    while slices > 0:
        line = process.stdout.readline()
        if not (delivered := re.search(r"([\d,]+) slice.*sent to", line)):
            sys.exit(f"The node said {line!r}")
        slices -= int(delivered[1].replace(",", ""))
        status = Path(f"/proc/{process.pid}/status").read_text()
        peaks_mb.append(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6)
    return peaks_mb


def main(work: Path, slices_each: int) -> None:
    print_machine()
    folders = write_series(work / "in", slices_each)
    slices = len(list(work.glob("in/*/*.dcm")))
    peer = measure(*LOWDOSE, "denoise", work / "in", work / "out")
    print(f"{SERIES} series, {slices} slices")
    print(f"denoise: {slices / peer.seconds:.1f} slices/s, {peer.peak_mb:.0f} MB")

    def show(name: str, began: float, peaks_mb: list[float]) -> None:
        seconds = time.perf_counter() - began
        print(
            f"{name}: {slices / seconds:.1f} slices/s, {peer.seconds / seconds:.0%} of denoise; "
            f"peak {peaks_mb[0]:.0f} MB after the first series, {peaks_mb[-1]:.0f} after the last"
        )

    with orthanc(work / "pacs1"), node(work / "spool1", 1) as process:
        began = time.perf_counter()
        send(folders)
        show(f"{SENDERS} senders at once", began, peaks_while_delivering(process, slices))

    with node(work / "spool2", 3600):
        send(folders)
    with orthanc(work / "pacs2"):
        began = time.perf_counter()
        with node(work / "spool2", 0.01) as process:
            show("A backlog, from the start", began, peaks_while_delivering(process, slices))


if __name__ == "__main__":
    if "IN_NAMESPACE" not in os.environ:
        script = 'ip link set lo up && IN_NAMESPACE=1 exec "$@"'
        inside = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
        sys.exit(subprocess.run([*inside, sys.executable, *sys.argv]).returncode)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 40)
