"""`numpyro-phylo summarize`."""

import sys
from pathlib import Path
from typing import Any

import click

from numpyro_phylo.cli.folder import CHECKPOINT, RESULTS_OF_A_SUMMARY, Folder
from numpyro_phylo.cli.options import FILE, NOT_CONVERGED, shared_options, targets_in
from numpyro_phylo.cli.report import Report
from numpyro_phylo.cli.results import SummaryOptions, write_posterior, write_summary
from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.diagnostics.logs import USUAL_BURN_IN, chain_files, read_logs
from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.diagnostics.verdict import diagnose
from numpyro_phylo.io.tables import read_dates
from numpyro_phylo.trees.dating import dated
from numpyro_phylo.trees.time_tree import TimeTree

Facts = dict[str, str]


@click.command()
@click.argument("files", nargs=-1, required=True, type=FILE)
@shared_options
@click.option(
    "--burn-in",
    type=click.FloatRange(0),
    help="The share of each chain to drop or, from 1 up, the number of samples. By default "
    f"{USUAL_BURN_IN} of a log, and none of a .nc file.",
)
@click.option("--rooted/--unrooted", default=None, help="By default, as the trees are written.")
@click.option(
    "--ignore", multiple=True, metavar="COLUMN", help="Leave out one that is no parameter."
)
def summarize(files: tuple[Path, ...], **options: Any) -> None:
    """Diagnose and summarise FILES: the logs of MrBayes, BEAST or the like, or one .nc file.

    Give each chain's tree log, its parameter log, or both. They may still be being written.
    """
    folder = Folder(options["out"], files[0], "summary", RESULTS_OF_A_SUMMARY)
    if (folder.path / CHECKPOINT).exists():
        raise InputError(f"{folder.path} holds a run. Give another --out.")
    folder.check([*files, options["dates"]], options["overwrite"], "Give --overwrite or --out.")
    is_netcdf = any(path.suffix.lower() == ".nc" for path in files)
    posterior, facts = (_read_netcdf if is_netcdf else _read_logs)(files, options)
    for name in options["ignore"]:
        if posterior.samples.pop(name, None) is None:
            raise InputError(f"--ignore: there is no column called {name!r}.")
    if options["ignore"]:
        facts["Left out"] = ", ".join(options["ignore"])
    summary = SummaryOptions(options["summary"], options["outgroup"])
    if len(posterior.tree_sites) == 1:
        summary.check(posterior.trees.taxa, posterior.splits().rooted)
    verdict = diagnose(posterior, targets_in(options))
    with folder.held():
        write_posterior(posterior, folder.path)
        report = Report(click.format_filename(files[0], shorten=True), facts, posterior, verdict)
        write_summary(report, summary, folder.path, conclusion=str(verdict))
    sys.exit(0 if verdict else NOT_CONVERGED)


def _read_logs(files: tuple[Path, ...], options: dict[str, Any]) -> tuple[Posterior, Facts]:
    burn_in = USUAL_BURN_IN if options["burn_in"] is None else options["burn_in"]
    facts = {
        f"Chain {number}": ", ".join(map(click.format_filename, filter(None, paths)))
        for number, paths in enumerate(chain_files(files), 1)
    }
    samples = read_logs(files, burn_in, rooted=options["rooted"]).samples
    if options["dates"] or options["dates_in_names"]:
        if not isinstance(trees := samples.get("tree"), TimeTree):
            raise InputError("These logs have no rooted trees with lengths, for dates to place.")
        samples["tree"] = dated(trees, _dates_of(trees.taxa, options))
    return Posterior(samples), facts | _burn_in_fact(burn_in)


def _dates_of(taxa: tuple[str, ...], options: dict[str, Any]) -> TipDates:
    if options["dates"]:
        return read_dates(options["dates"], taxa=taxa, date_format=options["date_format"])
    return TipDates.from_names(taxa, date_format=options["date_format"])


def _read_netcdf(files: tuple[Path, ...], options: dict[str, Any]) -> tuple[Posterior, Facts]:
    if (
        len(files) > 1
        or options["dates"]
        or options["dates_in_names"]
        or options["rooted"] is not None
    ):
        raise click.UsageError("A .nc file is a whole run. Give it with no logs, dates or rooting.")
    burn_in, name = options["burn_in"] or 0, click.format_filename(files[0])
    return Posterior.of(files[0]).without(burn_in, name), {"File": name} | _burn_in_fact(burn_in)


def _burn_in_fact(burn_in: float) -> Facts:
    dropped = f"{burn_in:,.0f} samples" if burn_in >= 1 else f"{100 * burn_in:g}%"
    return {"Burn-in": f"{dropped} of each chain"}
