"""Pieces of a page. Any plain string is escaped, so users' text can never be markup."""

import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import Any


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, *children: str, kind: str = "") -> Markup:
    inner = "".join(x if isinstance(x, Markup) else escape(x) for x in children)
    opening = f'{name} class="{kind}"' if kind else name
    return Markup(f"<{opening}>{inner}</{name}>\n")


def page(title: str, body: Iterable[Markup]) -> str:
    """One file that needs no other, and runs no script."""
    style = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    meta = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
    )
    head = tag("head", meta, tag("title", title), tag("style", style))
    return f'<!DOCTYPE html>\n<html lang="en">{head}{tag("body", tag("h1", title), *body)}</html>'


def facts(values: Mapping[str, str]) -> Markup:
    return tag(
        "dl", *(x for name, text in values.items() for x in (tag("dt", name), tag("dd", text)))
    )


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    """A cell is text, or what `cell` gives."""
    lines = (tag("tr", *(x if isinstance(x, Markup) else cell(x) for x in row)) for row in rows)
    head = tag("tr", *(tag("th", name) for name in header))
    return tag("div", tag("table", tag("caption", caption), head, *lines), kind="wide")


def cell(text: str, is_missed: bool = False) -> Markup:
    return tag("td", text, kind="missed" * bool(is_missed))


def figure(caption: str, size: tuple[float, float], draw: Callable[[Any], Any]) -> Markup:
    """`draw` takes a new matplotlib figure. Its text stays text, in the browser's own fonts."""
    import matplotlib
    from matplotlib.figure import Figure

    made, svg = Figure(size, layout="constrained"), io.StringIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": caption, "svg.image_inline": True}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(made)
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        made.savefig(svg, format="svg", dpi=150, metadata=unsigned)
    picture = Markup(svg.getvalue()[svg.getvalue().index("<svg") :])
    return tag(
        "figure", tag("div", picture, kind="tall" * (size[1] > 25)), tag("figcaption", caption)
    )
