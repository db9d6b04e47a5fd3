"""What the figures share: new axes, a calendar, colours for chains, and names as plain text."""

import datetime
from collections.abc import Iterable
from typing import Any

import numpy as np

from numpyro_phylo.data.calendar import calendar_date, decimal_year

LINE, ACCENT, FAINT = "#22303c", "#2b7bba", "#c5ccd3"
SIZE = 6.0, 4.0

_LONGEST_NAME, _MOST_CHAINS_IN_A_LEGEND = 48, 10
#: Dates between these are taken to be years.
YEARS = 1000, 3000
_LONGEST_IN_MONTHS = 4


def axes_or_new(ax: Any, size: tuple[float, float] = SIZE) -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def time_axis(ax: Any, present: float) -> None:
    """Label an axis of dates, whose limits have been set. With no calendar, they are heights."""
    from matplotlib import dates, ticker

    start, end = ax.get_xlim()
    if not present:
        ax.xaxis.set_major_formatter(ticker.FuncFormatter(lambda date, _: f"{0 - date:g}"))
        ax.set_xlabel("Time before the latest sample")
    elif YEARS[0] < start < end < min(start + _LONGEST_IN_MONTHS, YEARS[1]):
        ends = (datetime.datetime.combine(calendar_date(x), datetime.time()) for x in (start, end))
        days = dates.num2date(dates.AutoDateLocator(minticks=3, maxticks=7).tick_values(*ends))
        form = "%b %Y" if all(day.day == 1 for day in days) else "%Y-%m-%d"
        ticks = {decimal_year(day.date()): day.strftime(form) for day in days}
        ax.set_xticks(list(ticks), ticks.values())
        ax.set(xlabel="Date", xlim=(start, end))
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
        ax.set_xlabel("Year" if YEARS[0] < present < YEARS[1] else "Date")


def chain_colours(num_chains: int) -> np.ndarray:
    from matplotlib import colormaps

    if num_chains <= _MOST_CHAINS_IN_A_LEGEND:
        return colormaps["tab10"](np.arange(num_chains))
    return colormaps["turbo"](np.linspace(0.05, 0.95, num_chains))


def chain_legend(ax: Any, colours: np.ndarray, first: int = 1, beside: bool = True) -> None:
    from matplotlib.lines import Line2D

    if 1 < len(colours) <= _MOST_CHAINS_IN_A_LEGEND:
        dots = [Line2D([], [], color=colour, marker="o", ls="", ms=5) for colour in colours]
        labels = [f"Chain {number}" for number in range(first, first + len(colours))]
        corner = (1, 1) if beside else None
        ax.legend(dots, labels, frameon=False, loc="upper left", bbox_to_anchor=corner)


def shown(name: str) -> str:
    """On one line, and with the middle of a very long name left out."""
    name = "".join(x if x.isprintable() else repr(x)[1:-1] for x in name)
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def text_style(texts: Iterable[str]) -> dict[str, Any]:
    """No markup, and after the usual font any installed ones that have the letters it lacks."""
    from matplotlib import font_manager, ft2font, rcParams

    usual = ft2font.FT2Font(font_manager.findfont(font_manager.FontProperties()))
    lacking = {x for x in set("".join(texts)) if not usual.get_char_index(ord(x))}
    families = list(rcParams["font.family"])
    for font in sorted(font_manager.fontManager.ttflist, key=lambda x: "Sans" not in x.name):
        if lacking and font.name not in families and "Last Resort" not in font.name:
            face = ft2font.FT2Font(font.fname)
            if covered := {x for x in lacking if face.get_char_index(ord(x))}:
                families, lacking = [*families, font.name], lacking - covered
    return {"parse_math": False, "usetex": False, "fontfamily": families}
