"""What both commands take, and how they end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from numpyro_phylo.diagnostics.consensus import Method
from numpyro_phylo.diagnostics.verdict import Targets

NOT_CONVERGED, INTERRUPTED = 3, 130
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_SHARED = [
    click.option(
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        help="The folder for the results. By default it is named after the file.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace earlier results there."),
    click.option("--dates", type=FILE, help="A table of names and sampling dates."),
    click.option("--dates-in-names", is_flag=True, help="Take each date from the end of its name."),
    click.option("--date-format", help="For dates that are unclear without it, as in %d/%m/%Y."),
    click.option(
        "--summary",
        type=click.Choice(get_args(Method)),
        help="By default majority, or for dated trees mcc.",
    ),
    click.option("--outgroup", multiple=True, metavar="NAME", help="Root the summary on these."),
    click.option("--ess", type=click.FloatRange(1, 1e9), default=Targets.ess, help="Its target."),
    click.option(
        "--asdsf", type=click.FloatRange(1e-4, 1), default=Targets.asdsf, help="Its target."
    ),
]


def shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def targets_in(options: dict[str, Any]) -> Targets:
    return Targets(ess=options["ess"], asdsf=options["asdsf"])
