"""A run's history of loss and validation PSNR, as a table, a plot and TensorBoard events."""

import csv
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..core.backend import tf
from ..core.errors import InputError
from ..core.locks import real_path

Row = dict[str, Any]


def write_table(history: list[Row], path: Path) -> None:
    with path.open("w", newline="") as stream:
        table = csv.DictWriter(stream, list({key: None for row in history for key in row}))
        table.writeheader()
        table.writerows(history)


def write_plot(history: list[Row], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    loss, psnr = figure.subplots(1, 2)
    for phase, group in groupby(
        (row for row in history if "loss" in row), lambda row: row["phase"]
    ):
        minutes, values = zip(*((row["seconds"] / 60, row["loss"]) for row in group), strict=True)
        loss.semilogy(minutes, values, label=phase)
    for key in {key: None for row in history for key in row if key.startswith("psnr_db_")}:
        points = [(row["seconds"] / 60, row[key]) for row in history if key in row]
        psnr.plot(*zip(*points, strict=True), ".-", label=key.removeprefix("psnr_db_"))
    loss.set(xlabel="minutes", ylabel="training loss")
    psnr.set(xlabel="minutes", ylabel="validation PSNR, dB over 4095 HU")
    for axes in (loss, psnr):
        if axes.lines:
            axes.legend()
    figure.savefig(path, dpi=90)


def check_log_folder(folder: Path, replaced: list[Path]) -> None:
    """`replaced` are the folders that the run replaces or removes when it ends."""
    place = real_path(folder)
    if not next(path for path in [place, *place.parents] if path.exists()).is_dir():
        raise InputError(f"`tensorboard=` needs a folder, and {folder} is or lies in a file.")
    for other in replaced:
        if place.is_relative_to(real_path(other)):
            raise InputError(f"`tensorboard=` {folder} lies in {other}. Name a folder beside it.")


def tensorboard_logger(folder: Path) -> Callable[[Row], None]:
    """Writes summaries directly, since tf.summary.scalar needs TensorBoard itself installed."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = tf.summary.create_file_writer(str(folder))

    def log(row: Row) -> None:
        summary = tf.compat.v1.Summary()
        for key in row.keys() - {"phase", "step", "seconds"}:
            summary.value.add(tag=f"{row['phase'].replace(' ', '')}/{key}", simple_value=row[key])
        with writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step=row["step"])
        writer.flush()

    return log
