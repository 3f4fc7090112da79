"""Several jobs share one cohort and one OUT."""

import subprocess
import sys
from pathlib import Path

import pytest
from cohort_builders import MANIFEST, copy_cohort, names_in, records_in, save_ct

import keras_lowdose

SHARD = """
import sys
from pathlib import Path
from cohort_builders import Copying, copy_cohort

def process(work, series, plain=Copying.process):
    print(work.job.name, flush=True)
    input()  # with its draft claimed, until the test lets it go on
    return plain(work, series)

Copying.process = process
copy_cohort(Path(sys.argv[1]), shard=sys.argv[2])
"""


def start(root, shard):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", SHARD, root, shard]
    return subprocess.Popen(command, cwd=Path(__file__).parent, **pipes)


def test_three_at_once_of_which_one_is_killed_and_resumes(tmp_path):
    names = [f"p{number}/ct.nii" for number in range(9)]
    for seed, name in enumerate(names):
        save_ct(tmp_path / "in" / name, seed)
    first, killed, third = shards = [start(tmp_path, f"{number}/3") for number in (1, 2, 3)]
    try:
        assert [shard.stdout.readline().strip() for shard in shards] == names[:3]
        for other in ("2/3", "1/4", None):
            with pytest.raises(keras_lowdose.InputError, match="Another run"):
                copy_cohort(tmp_path, shard=other)
        print(file=killed.stdin, flush=True)
        assert killed.stdout.readline().strip() == names[4]
        killed.kill()
        killed.wait()
        for shard in (first, third):
            print("\n\n", file=shard.stdin, flush=True)
        assert [first.wait(), third.wait()] == [0, 0]
    finally:
        for shard in shards:
            shard.kill()
            shard.communicate()

    out = tmp_path / "out"
    left = [name for name, record in records_in(out).items() if record["status"] != "done"]
    assert left == [names[4], names[7]]
    (tmp_path / "in" / names[0]).unlink()  # which moves no scan to another shard
    resumed = copy_cohort(tmp_path, shard="2/3")
    assert resumed == {names[1]: "unchanged", names[4]: "done", names[7]: "done"}
    assert {name: r["status"] for name, r in records_in(out).items()} == dict.fromkeys(
        names, "done"
    )
    assert names_in(out) == set(names)
    assert not list(out.rglob(".*"))


def test_shards_give_what_one_run_gives_and_a_spare_one_does_nothing(lowdose, tmp_path):
    for name in "ab":
        save_ct(tmp_path / f"in/{name}.nii", shape=(96, 96))
    lowdose("simulate", "in", "whole")
    runs = [lowdose("simulate", "in", "out", "--shard", f"{number}/3") for number in (3, 1, 2)]
    assert [(run.code, run.out.splitlines()[-1][:11]) for run in runs] == [
        (0, f"Simulated {count}") for count in (0, 1, 1)
    ]
    for name in ("a.nii", "b.nii"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert (tmp_path / "out" / MANIFEST).exists()
    assert lowdose("simulate", "in", "out", "--shard", "1/3", "--dose", 0.5).refused("settings")


def test_shard_with_other_settings_is_refused_while_one_is_at_work(tmp_path):
    save_ct(tmp_path / "in/a.nii")
    refusals = []

    def meanwhile(task, done):
        with pytest.raises(keras_lowdose.InputError, match="other settings") as refusal:
            copy_cohort(tmp_path, shard="2/2", settings={"blend": 0.5}, overwrite=True)
        refusals.append(refusal)

    copy_cohort(tmp_path, shard="1/2", settings={"blend": 0.7}, progress=meanwhile)
    assert refusals


@pytest.mark.parametrize("shard", ["0/3", "4/3", "3", "a/b", "/3", ""])
def test_shard_counts_from_one(lowdose, tmp_path, shard):
    save_ct(tmp_path / "in/a.nii")
    assert lowdose("simulate", "in", "out", "--shard", shard).refused("--shard", "counts from 1")
