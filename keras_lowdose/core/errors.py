"""The exception that stands for a fault in what the user gave us."""


class InputError(ValueError):
    """The message names the file or value, the cause and the next step, in one line.

    Arguments are written in backticks as Python takes them, `overwrite=True` or `stages=`, and
    functions as `denoise_mri()`. The command line shows those as its flags and commands.
    """


class Unavailable(InputError, ImportError):
    """A part cannot load in this environment; the message says what to install or set."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".:") if lines else type(error).__name__
