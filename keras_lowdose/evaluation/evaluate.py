"""Score models and baselines on pairs of scans."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..core.defaults import DEFAULT_BLEND, check_blend
from ..core.errors import InputError
from ..core.progress import Progress, silent, tracked
from ..core.staging import STAMP, check_output, staged
from ..core.types import Array, StrPath
from ..scans.hounsfield import AIR_HU, measured
from ..scans.pairs import Pair, Sources, find_pairs, paths_of
from ..scans.series import Slice
from .methods import INPUT_METHOD, Method, baseline_methods, model_methods
from .metrics import CONVENTION, psnr_db, rmse_hu, ssim
from .pictures import Pictures
from .probes import Layout, Probes

SMALLEST_SIDE = 32
_METRICS = {"psnr_db": psnr_db, "ssim": ssim, "rmse_hu": rmse_hu}


@dataclass
class _Row:
    method: Method
    blend: float
    scores: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in _METRICS})
    seconds: list[float] = field(default_factory=list)
    probes: Probes = field(default_factory=Probes)

    @property
    def name(self) -> str:
        return self.method.name + ("" if self.blend == 1 else f", blend {self.blend:g}")

    def fields(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"method": self.name, "blend": self.blend}
        summary |= {"model": self.method.family, "stages": self.method.stages}
        for name, values in self.scores.items():
            summary[name] = np.mean(values)
            summary[f"{name}_sd"] = np.std(values, ddof=1) if values[1:] else None
        summary["seconds_per_slice"] = np.median(self.seconds)
        return summary | self.probes.fields() | {"per_slice": self.scores}


def evaluate(
    low: Sources,
    full: Sources,
    *,
    models: Sequence[StrPath | None] = (None,),
    baselines: Sequence[str] = (),
    sigmas_hu: Sequence[float] = (),
    blend: float = DEFAULT_BLEND,
    disc_slices: int = 4,
    json_path: StrPath | None = None,
    report: StrPath | None = None,
    assume_hu: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """`lowdose evaluate`: what its JSON file holds, with one entry in "rows" for each method.

    `low` and `full` are as for `train`. None among `models` is the shipped one. Discs go into up
    to `disc_slices` slices, and cost each method one to four more runs of such a slice.
    """
    for path, suffix in ((json_path, ".json"), (report, ".html")):
        if path is not None:
            if Path(path).suffix.lower() != suffix:
                raise InputError(f"{path} must end in {suffix}.")
            inputs = [*paths_of(low, full), *(Path(model) for model in models if model)]
            check_output(Path(path), overwrite=True, inputs=inputs)
    methods = [*model_methods(models), *baseline_methods(baselines, sigmas_hu)]
    blends = list(dict.fromkeys([1.0, check_blend(blend)]))
    groups = [[_Row(Method(INPUT_METHOD, lambda piece: piece.values), 1.0)]]
    groups += [[_Row(method, share) for share in blends] for method in methods]
    pairs = find_pairs(low, full, assume_hu=assume_hu, progress=progress)
    for pair in pairs:
        if pair.low is None:
            raise InputError(f"{pair.full.name} has no --low to be scored against.")
        if min(min(plane.shape) for plane in pair.full.planes) < SMALLEST_SIDE:
            raise InputError(f"{pair.full.name} has slices under {SMALLEST_SIDE} pixels a side.")

    places = [
        (number, index) for number, pair in enumerate(pairs) for index in range(len(pair.full))
    ]
    with_discs = {int((k + 0.5) * len(places) / disc_slices) for k in range(disc_slices)}
    # The report shows the first model as a user would get it: whole, and blended.
    shown = next((rows[-1] for rows in groups[1:] if rows[0].method.is_final), groups[0][0])
    pictures, scored = Pictures(shown.name, pairs), []
    for count, (number, index) in enumerate(tracked(places, len(places), "Scoring", progress)):
        if images := _score(pairs[number], index, groups, shown, count in with_discs):
            scored.append({"scan": number + 1, "slice": index + 1})
            pictures.add(number, index, images, shown.scores["psnr_db"][-1])
        if index + 1 == len(pairs[number].full):
            pairs[number].release()
    if not scored:
        raise InputError("The slices hold nothing but padding.")

    text = json.dumps(
        {
            "generator": STAMP,
            "version": __version__,
            "convention": CONVENTION,
            "rows": [row.fields() for rows in groups for row in rows],
            "slices": scored,
        },
        indent=1,
    )
    results: dict[str, Any] = json.loads(text)
    files = {json_path: text}
    if report is not None:
        from .report import render

        files[report] = render(results, pictures)
    for path, content in files.items():
        if path is not None:
            with staged(Path(path)) as draft:
                draft.write_text(content, encoding="utf-8", errors="replace")
    return results


def _score(
    pair: Pair, index: int, groups: list[list[_Row]], shown: _Row, with_discs: bool
) -> tuple[Array, Array, Array] | None:
    """Add one slice to every row. Returns its low-dose, `shown` and full-dose images."""
    low, full = pair.read(index)
    assert low is not None
    inside = measured(low) & measured(full)
    if not inside[5:-5, 5:-5].any():
        return None
    noisy, reference = (np.where(inside, piece.values, AIR_HU) for piece in (low, full))
    layout = Layout.of(reference, inside, pair.full.planes[index].spacing_mm, with_discs)
    for rows in groups:
        run = rows[0].method.run
        began = time.perf_counter()
        change = np.where(inside, run(low) - low.values, 0)
        seconds = time.perf_counter() - began
        for row in rows:
            image = noisy + row.blend * change
            for name, metric in _METRICS.items():
                row.scores[name].append(metric(image, reference, inside))
            row.seconds.append(seconds)
            row.probes.add_error(image - reference, layout)
            if row is shown:
                result = image
        for discs in layout.rounds:
            signal = np.sum([disc.signal for disc in discs], axis=0)
            marked = Slice(low.values + signal, low.padding)
            extra = np.where(inside, run(marked) - marked.values, 0) - change
            for row in rows:
                row.probes.add_response(signal + row.blend * extra, discs, layout)
    return noisy, result, reference
