"""`denoise`, `denoise-mri` and `simulate` on files.

A scan that the user named and each scan of a tree take the same steps, in `writing`. They differ
in who chooses the result's name, and in whether a manifest records it.
"""

from dataclasses import replace
from pathlib import Path

from ..core.marks import STAMP
from ..core.staging import claim
from ..scans.formats.dicom.directory import is_dicomdir, listed_files
from ..scans.formats.names import companions, is_volume_name, main_file
from ..scans.sidecars import files_of, sidecars_of
from .cohort import CohortRun
from .named import NamedRun
from .report import Report
from .task import Request, Task
from .walk import cohort_inputs, is_cohort


def run(task: Task, request: Request) -> Report:
    source, out = Path(request.source), Path(request.out)
    is_asked = request.mirror or request.shard is not None
    if is_asked and is_dicomdir(source):
        source, request = source.parent, replace(request, source=source.parent)
    as_cohort = is_asked or is_cohort(source, out, task.modality)
    named = [*task.inputs, *(cohort_inputs(source, out) if as_cohort else [source]), request.phase]
    inputs = [file for path in named if path for file in _read_with(Path(path))]
    with claim(inputs=inputs, overwrite=request.overwrite) as outputs:
        planned = CohortRun(task, request) if as_cohort else NamedRun(task, request, outputs)
        picture = outputs.report(request.preview, ".png")
        figures = outputs.report(request.json_path, ".json")
        report = planned.carry_out(picture)
        if any(scan.status == "done" for scan in report.scans):
            report = replace(report, device=task.device())
        if figures:
            figures.write_text(report.to_json(generator=STAMP))
    return report


def _read_with(path: Path) -> list[Path]:
    """A path, and the files that are read in its name."""
    if is_dicomdir(path):
        return [path, *listed_files(path)]
    if not (is_volume_name(path.name) and path.is_file()):
        return [path]
    halves = filter(Path.exists, [main_file(path), *companions(path)])
    return [path, *halves, *files_of(sidecars_of(path, path.name))]
