"""The JSON file and the report that an evaluation or a study may save."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from ..core.marks import STAMP
from ..core.results import Result
from ..core.staging import claim
from ..core.types import StrPath
from ..models.folder import model_path
from .methods import Model

Save = Callable[[Result, Callable[[], str]], None]
"""Takes the result, and what renders its page."""


@contextmanager
def saving(
    json_path: StrPath | None, report: StrPath | None, scans: list[Path], models: Iterable[Model]
) -> Iterator[Save]:
    """Refuse a bad path before the work starts. Both files appear as the block ends."""
    named = [model for model in models if isinstance(model, str | PathLike | None)]
    inputs = [*scans, *map(model_path, named)]
    with claim(inputs=inputs) as outputs:
        json_draft, page_draft = outputs.report(json_path, ".json"), outputs.report(report, ".html")

        def save(result: Result, render_page: Callable[[], str]) -> None:
            if json_draft:
                json_draft.write_text(result.to_json(generator=STAMP), encoding="utf-8")
            if page_draft:
                page_draft.write_text(render_page(), encoding="utf-8", errors="replace")

        yield save
