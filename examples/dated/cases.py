"""Weekly case counts, for the examples that join them to genomes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist

import numpyro_phylo as phylo
from examples.dated import common

WEEK = 7 / 365.25


class Weeks(NamedTuple):
    """They run from the first count to the last genome, and may outlast the counts."""

    dates: np.ndarray  # Of their middles.
    counts: np.ndarray | None


def parser_for(description):
    parser = common.parser_for(description)
    text = "a table with a header: the first day of each week, then columns of counts to add up"
    parser.add_argument("--cases", type=Path, help=text)
    return parser


def read_weeks(path, tips):
    table = phylo.read_metadata(path)
    starts = phylo.TipDates.from_mapping(dict(zip(table.index, table.index, strict=True))).midpoints
    order = starts.argsort()
    if table.empty or not table.map(str.isdecimal).all(axis=None):
        raise phylo.InputError(f"{path}: each week needs a whole number of cases in each column.")
    if not np.allclose(np.diff(starts[order]), WEEK, rtol=0.05):
        raise phylo.InputError(f"{path}: the rows must be one week apart, with none left out.")
    dates = np.arange(starts.min(), tips.present, WEEK) + 3 / 365.25
    if len(dates) < 4:
        raise phylo.InputError(f"{path}: the counts must start a month before the last genome.")
    return Weeks(dates, table.astype(int).sum(axis=1).to_numpy()[order][: len(dates)])


def observe_cases(expected, counts):
    concentration = numpyro.sample("concentration", dist.LogNormal(2.0, 1.0))
    expected = expected if counts is None else expected[: len(counts)]
    numpyro.sample("cases", dist.NegativeBinomial2(expected, concentration), obs=counts)


def draw_epidemic(weeks, samples, truth):
    figure, (left, right) = common.panels(2)
    left.plot(weeks.dates[: len(weeks.counts)], weeks.counts, "k.", label="Reported")
    common.draw_band(left, weeks.dates, samples["expected"], None, "Cases in a week")
    right.axhline(1.0, color="grey", linewidth=0.5)
    common.draw_band(right, weeks.dates, samples["R"], truth.get("R"), "R(t)")
    return figure
