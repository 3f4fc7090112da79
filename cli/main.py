"""The entry point. Commands import the library only once they run, so that --help is quick."""

import atexit
import gc
import logging
import signal
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, NoReturn

import typer

from .. import __version__
from ..core.errors import InputError
from ..core.tables import printable
from .console import Notes, stderr
from .flags import in_flags

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_COMMANDS = "demo denoise denoise_mri view study serve train simulate evaluate export info"
for name in _COMMANDS.split():
    if find_spec(f".{name}", __package__):
        app.command(name.replace("_", "-"))(import_module(f".{name}", __package__).command)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Denoise low-dose CT and low-field MRI. Research software, not a medical device."""


def main() -> None:
    if not sys.warnoptions:  # scanner headers break rules that the user can do nothing about
        warnings.simplefilter("ignore")
    logging.getLogger("nibabel.global").disabled = True
    notes = logging.getLogger("keras_lowdose")
    notes.setLevel(logging.INFO)
    notes.addHandler(Notes())
    notes.propagate = False
    # Importing TensorFlow makes a million objects, which the default would scan over and over.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)  # and once more on the way out
    # Leave as on Ctrl-C, through the code that removes unfinished output.
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="lowdose")
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        cause = (error.strerror or str(error)).splitlines()[0]
        _fail(f"{error.filename}: {cause}." if error.filename else f"{cause}.")
    except MemoryError:
        _fail("There is not enough memory for this input. Split it into smaller parts.")


def _fail(message: str) -> NoReturn:
    stderr.print(f"Error: {printable(in_flags(message))}")
    sys.exit(1)
