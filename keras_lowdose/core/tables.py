"""A table of text, laid out for a terminal or a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


def printable(text: str) -> str:
    """Names from files may hold line breaks and terminal escapes; show those as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Table:
    """The first column names the row. `title`, `note` and `header` may be empty."""

    title: str
    note: str
    header: Sequence[str]
    body: Sequence[Sequence[str]]

    def __str__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.body) if row]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        align = str.rjust if self.header else str.ljust
        lines = [
            "  ".join([name.ljust(widths[0]), *map(align, cells, widths[1:])]).rstrip()
            for name, *cells in rows
        ]
        return "\n".join(filter(None, [printable(self.title), *lines, printable(self.note)]))

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        caption = f"<caption>{escape(self.title)}</caption>" if self.title else ""
        head = f"<thead>{row('th', self.header)}</thead>" if self.header else ""
        body = "".join(row("td", cells) for cells in self.body)
        note = f"<p>{escape(self.note)}</p>" if self.note else ""
        return f"<table>{caption}{head}<tbody>{body}</tbody></table>{note}"
