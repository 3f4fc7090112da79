"""The manual's job script, on a Slurm of one node that listens only on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from builders import run
from cohort_builders import names_in, records_in, save_ct

SCRIPT = Path(__file__).parents[1] / "docs/examples/cohort.sbatch"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/pgid
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=32 RealMemory=65536
PartitionName=all Nodes=one Default=YES
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm():
    """The environment in which Slurm's commands reach it, and its jobs find `lowdose`."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    if not all(
        shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "sbatch")
    ):
        pytest.skip("Slurm is not installed")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for its sockets
        environment = os.environ | {"PATH": path, "SLURM_CONF": str(home / "slurm.conf")}

        def start(*command):
            process = stack.enter_context(subprocess.Popen(command, env=environment))
            stack.callback(process.terminate)

        fields = {"home": home, "user": getpass.getuser(), "ports": [free_port(), free_port()]}
        (home / "slurm.conf").write_text(CONFIGURATION.format(**fields))
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        for _ in range(200):
            if not (home / "munge.socket").exists():
                time.sleep(0.05)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "one")
        yield environment


def test_job_array_denoises_a_cohort(slurm, tmp_path):
    names = [f"p{number}/ct.nii" for number in range(3)]
    for name in names:
        save_ct(tmp_path / "my scans" / name)
    run("sbatch", "--array=1-2", SCRIPT, "my scans", "out", cwd=tmp_path, env=slurm)
    deadline = time.monotonic() + 120
    while run("squeue", "--noheader", env=slurm).stdout and time.monotonic() < deadline:
        time.sleep(0.25)
    logs = [log.read_text() for log in sorted(tmp_path.glob("lowdose-*.log"))]
    assert [log.splitlines()[-1] for log in logs] == [
        f"Denoised {count} scan(s) into out" for count in (2, 1)
    ]
    assert [record["status"] for record in records_in(tmp_path / "out").values()] == ["done"] * 3
    assert names_in(tmp_path / "out") == set(names)
