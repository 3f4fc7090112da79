"""The library's messages name Python arguments; a terminal shows them as flags."""

import re

_ARGUMENT = re.compile(r"`([a-z][a-z0-9_]*)=([^`]*)`")
_FUNCTION = re.compile(r"`(?:run_)?([a-z][a-z_]*?)(?:_files)?\(\)`")
_RENAMED = {
    "source": "IN",
    "json_path": "--json",
    "sigmas_hu": "--sigma",
    "baselines": "--baseline",
    "models": "--model",
    "results": "--result",
    "doses": "--dose",
}


def in_flags(message: str) -> str:
    """`overwrite=True` becomes --overwrite, `method="x"` --method x, `export()` the command."""
    message = _FUNCTION.sub(lambda call: f"`lowdose {call[1].replace('_', '-')}`", message)
    return _ARGUMENT.sub(lambda argument: _flag(*argument.groups()), message)


def _flag(name: str, value: str) -> str:
    flag = _RENAMED.get(name, f"--{name.replace('_', '-')}")
    shown = value.strip("[]\"'")
    return flag if value in ("", "True") else f"{flag} {shown}"
