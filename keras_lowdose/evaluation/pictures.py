"""The few images that a report shows, kept while the slices stream by."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.types import Array
from ..scans.geometry import even_step_mm
from ..scans.pairs import Pair

_FEWEST_CONTIGUOUS = 8
_ZOOM_PIXELS = 96


@dataclass(frozen=True, eq=False)
class View:
    """`images` are [3, row, column]: low-dose, result and full-dose. MR has the last two."""

    title: str
    images: Array
    spacing_mm: tuple[float, float]


class Pictures:
    """The slice with the lowest PSNR, and two cuts through the longest contiguous scan."""

    def __init__(self, method: str, pairs: list[Pair]) -> None:
        self.method, self._pairs = method, pairs
        self._worst: View | None = None
        self._worst_db = np.inf
        self._steps = {n: step for n, pair in enumerate(pairs) if (step := _contiguous_step(pair))}
        self._cut = max(self._steps, key=lambda number: len(pairs[number].full), default=None)
        self._lines: list[tuple[Array, Array]] = []

    def add(self, number: int, index: int, images: tuple[Array, ...], psnr_db: float) -> None:
        series, stack = self._pairs[number].full, np.array(images, np.float32)
        if psnr_db < self._worst_db:
            title = f"Worst slice: scan {number + 1}, slice {index + 1}, {psnr_db:.2f} dB"
            self._worst, self._worst_db = (
                View(title, stack, series.planes[index].spacing_mm),
                psnr_db,
            )
        if number == self._cut and index < len(series) // series.volumes:
            _, rows, columns = stack.shape
            self._lines.append((stack[:, rows // 2].copy(), stack[:, :, columns // 2].copy()))

    def views(self) -> list[View]:
        assert self._worst
        _, result, full = self._worst.images
        error = ndimage.uniform_filter((result - full) ** 2, _ZOOM_PIXELS, mode="constant")
        centre = np.unravel_index(error.argmax(), error.shape)
        top, left = (max(int(at) - _ZOOM_PIXELS // 2, 0) for at in centre)
        zoomed = self._worst.images[:, top : top + _ZOOM_PIXELS, left : left + _ZOOM_PIXELS]
        views = [self._worst, View("Zoom on its largest error", zoomed, self._worst.spacing_mm)]
        if self._cut is not None and self._lines:
            down_mm, across_mm = self._pairs[self._cut].full.planes[0].spacing_mm
            cuts = zip(
                ("Coronal", "Sagittal"),
                zip(*self._lines, strict=True),
                (across_mm, down_mm),
                strict=True,
            )
            for name, lines, pixel_mm in cuts:
                head_up = np.stack(lines[::-1], axis=1)
                views.append(
                    View(
                        f"{name}: scan {self._cut + 1}", head_up, (self._steps[self._cut], pixel_mm)
                    )
                )
        return views


def _contiguous_step(pair: Pair) -> float | None:
    """The distance between axial slices that leave no gaps."""
    planes = pair.full.planes[: len(pair.full) // pair.full.volumes]
    step = even_step_mm(planes) if len(planes) >= _FEWEST_CONTIGUOUS else None
    if step is None or abs(planes[0].normal[2]) < 0.8:
        return None
    distance_mm = float(np.linalg.norm(step))
    return distance_mm if distance_mm <= min(1.25 * planes[0].thickness_mm, 7.5) else None
