"""Score models, baselines and other tools' results on pairs of scans."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from .. import __version__
from ..core.defaults import DEFAULT_BLEND, check_blend
from ..core.errors import InputError
from ..core.progress import Progress, silent, tracked
from ..core.types import StrPath
from ..scans.pairs import Pair, Sources, as_list, find_pairs, find_results, paths_of
from .baselines import baseline_methods
from .methods import INPUT_METHOD, Method, Models, model_methods, named_models
from .metrics import CONVENTION
from .mr import MrEvaluation, evaluate_mr, is_mr
from .outputs import saving
from .pictures import Pictures, View
from .results import FULL_DOSE, Evaluation, ScanFacts
from .scoring import Scoring
from .tally import Tally

SMALLEST_SIDE = 32


def evaluate(
    low: Sources,
    full: Sources | None = None,
    *,
    models: Models = (None,),
    results: Mapping[str, Sources] | None = None,
    baselines: Sequence[str] = (),
    sigmas_hu: Sequence[float] = (),
    blend: float = DEFAULT_BLEND,
    disc_slices: int = 4,
    json_path: StrPath | None = None,
    report: StrPath | None = None,
    assume_hu: bool = False,
    mri: bool = False,
    progress: Progress = silent,
) -> Evaluation | MrEvaluation:
    """`lowdose evaluate`: what its JSON file holds, with one entry in `rows` for each method.

    `low` and `full` are as for `train`. `models` lists model folders, .onnx files, Keras models
    and functions of one slice in HU, or names them in a dict; None is the shipped model. `results`
    names what other tools made of `low`. Discs go into up to `disc_slices` slices, and cost each
    method one to four more runs of such a slice.

    Of MR scans, `low` and the `results` are scored against the reference `full`. `mri` says that
    they are MR, where neither headers nor values show it.
    """
    if full is None or not as_list(low):
        raise InputError(
            "`evaluate()` scores `low=` scans against their `full=` twins, and needs both. "
            "For scans without a twin, use `study()`."
        )
    results = results or {}
    scans = paths_of(low, full, *results.values())
    with saving(json_path, report, scans, [model for _, model in named_models(models)]) as save:
        methods = [*model_methods(models), *baseline_methods(baselines, sigmas_hu)]
        check_blend(blend)
        pairs = [] if mri else _ct_pairs(low, full, assume_hu, progress)
        if not pairs:
            if baselines or any(model is not None for _, model in named_models(models)):
                raise InputError(
                    "`models=` and `baselines=` are for CT. Denoise MR scans first, and score "
                    "what comes out with `results=`."
                )
            scores, views = evaluate_mr(low, full, results, progress)
            save(scores, partial(_mr_page, scores, views))
            return scores
        for name, sources in results.items():
            made = find_results(name, sources, pairs, assume_hu=assume_hu, progress=progress)
            methods.append(Method(name, made=made))
        scoring = Scoring(_tallies(methods, blend), pairs, disc_slices)
        for scan, index in tracked(scoring.places, len(scoring.places), "Scoring", progress):
            scoring.add(scan, index)
        if not scoring.scored:
            raise InputError("The slices hold nothing but padding.")
        evaluation = _summarise(scoring, pairs)
        save(evaluation, partial(_page, evaluation, scoring.pictures))
    return evaluation


def _ct_pairs(low: Sources, full: Sources, assume_hu: bool, progress: Progress) -> list[Pair]:
    """None where the scans are MR."""
    try:
        pairs = find_pairs(low, full, assume_hu=assume_hu, progress=progress)
    except InputError:
        if not assume_hu and any(map(is_mr, as_list(full)[:1])):
            return []
        raise
    for pair in pairs:
        if pair.low is None:
            raise InputError(f"{pair.full.name} has no `low=` to be scored against.")
        if min(min(plane.shape) for plane in pair.full.planes) < SMALLEST_SIDE:
            raise InputError(f"{pair.full.name} has slices under {SMALLEST_SIDE} pixels a side.")
    return pairs


def _tallies(methods: list[Method], blend: float) -> list[list[Tally]]:
    """The input's, then each method's: plain and, where it is run as it is, blended."""
    tallies = [[Tally(Method(INPUT_METHOD, lambda piece: piece.values), 1.0)]]
    for method in methods:
        blends = dict.fromkeys([1.0, blend] if method.run else [1.0])
        tallies.append([Tally(method, share) for share in blends])
    names = Counter([FULL_DOSE, "", *(tally.name for group in tallies for tally in group)])
    for name in (name for name, count in names.items() if count > 1):
        raise InputError(f"{name!r} cannot name a method: it is empty or taken. Choose another.")
    return tallies


def _summarise(scoring: Scoring, pairs: list[Pair]) -> Evaluation:
    of_scan = Counter(scan for scan, _ in scoring.scored)
    slices = [of_scan[scan] for scan in range(len(pairs))]
    tallies = [tally for group in scoring.tallies for tally in group]
    headlines = _headlines(scoring.tallies)
    scans = []
    for scan in of_scan:
        series = pairs[scan].full
        plane, known = series.planes[0], series.has_geometry
        scans.append(
            ScanFacts(
                scan=scan + 1,
                slices=slices[scan],
                pixel_mm=round(max(plane.spacing_mm), 3) if known else None,
                thickness_mm=round(plane.thickness_mm, 3) if known else None,
                full_dose_noise_hu=scoring.full_dose_noise.per_scan_hu[scan],
                name=str(series.relative) if series.relative.name else series.name,
            )
        )
    return Evaluation(
        version=__version__,
        convention=CONVENTION,
        rows=[tally.row(slices, tally.name in headlines) for tally in tallies],
        full_dose_noise_hu=scoring.full_dose_noise.mean_hu(slices),
        scans=scans,
        slices=[{"scan": scan + 1, "slice": index + 1} for scan, index in scoring.scored],
    )


def _headlines(tallies: list[list[Tally]]) -> set[str]:
    """One row's name for each model, baseline and result."""
    candidates: dict[str, list[Tally]] = {}
    for group in tallies:
        method = group[0].method
        quoted = {"plain": group[:1], "blended": group[-1:], "best": group, "never": []}
        candidates.setdefault(method.family or method.name, []).extend(quoted[method.quote])
    return {max(ts, key=lambda t: sum(t.scores["psnr_db"])).name for ts in candidates.values()}


def _page(evaluation: Evaluation, pictures: Pictures) -> str:
    from .report import render  # Matplotlib takes a second to load

    return render(evaluation, pictures)


def _mr_page(evaluation: MrEvaluation, views: list[View]) -> str:
    from .report import render_mr

    return render_mr(evaluation, views)
