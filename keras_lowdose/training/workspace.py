"""The folder beside a model in training, which holds its slices and its checkpoint."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.staging import PARTIAL_SUFFIX, STAMP, check_output, is_stamped, staged
from .checkpoint import CHECKPOINT_FILE

_RUN_FILE = "run.json"


def workspace_of(out: Path, worker: str | None = None) -> Path:
    target = out.resolve()
    return target.with_name(f"{target.name}{f'.{worker}' if worker else ''}.training")


@contextmanager
def workspace(
    folder: Path, settings: dict[str, Any], inputs: list[Path], *, resume: bool, overwrite: bool
) -> Iterator[None]:
    """Begin a run in `folder`, or go on with one that has the same `settings`."""
    record = folder / _RUN_FILE
    settings = json.loads(json.dumps({"generator": STAMP, **settings}))
    if record.exists() and not (resume or overwrite):
        raise InputError(
            f"{folder} holds an unfinished run. Pass --resume to go on, or --overwrite to restart."
        )
    check_output(folder, overwrite=True, inputs=inputs, folder=True, is_result=_is_ours)
    if resume and record.exists():
        earlier = json.loads(record.read_text())
        if changed := [key for key, value in settings.items() if earlier.get(key, value) != value]:
            raise InputError(
                f"The run in {folder} began with other settings ({', '.join(changed)}). "
                "Repeat its command with --resume, or restart with --overwrite."
            )
    else:
        with staged(folder) as draft:
            draft.mkdir()
            (draft / _RUN_FILE).write_text(json.dumps(settings, indent=2))
    try:
        yield
    except InputError:
        if not (folder / CHECKPOINT_FILE).exists():  # the data was refused
            shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


def _is_ours(path: Path) -> bool:
    left_by_kill = path.parent.name.endswith(PARTIAL_SUFFIX)
    return left_by_kill or path.suffix == ".i16" or path.name == CHECKPOINT_FILE or is_stamped(path)
