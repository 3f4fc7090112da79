"""A MkDocs hook that ends commands.md with every command's own help, as a table."""

import html
import re

import typer
from mkdocs.structure.pages import Page

from keras_lowdose.cli.main import app


def as_markdown(text: str) -> str:
    """Help is plain text, in which options should still stand out as code."""
    escaped = re.sub(r"[|*\[\]]", r"\\\g<0>", html.escape(text, quote=False))
    return re.sub(r"--[a-z-]+", r"`\g<0>`", escaped)


def section(name: str, command: typer.core.TyperCommand) -> str:
    context = typer.Context(command, info_name=name)
    usage = " ".join(command.collect_usage_pieces(context))
    lines = [f"## {name}", "", command.help, "", f"    lowdose {name} {usage}", ""]
    lines += ["| Argument or option | Meaning |", "|---|---|"]
    for parameter in command.params:
        spelling, meaning = parameter.get_help_record(context)
        lines.append(f"| `{spelling}` | {as_markdown(meaning)} |")
    return "\n".join(lines)


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri != "commands.md":
        return markdown
    commands = typer.main.get_command(app).commands
    return "\n\n".join([markdown, *(section(*named) for named in commands.items())])
