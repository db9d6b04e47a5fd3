"""The commands and their options."""

import errno
import re
import runpy
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click
import numpyro
from jax import random

from numpyro_phylo.cli.folder import CHECKPOINT, default_folder, prepare, results_in
from numpyro_phylo.cli.report import Report
from numpyro_phylo.cli.results import SummaryOptions, show, write_results
from numpyro_phylo.cli.script import CLOCKS, POPULATIONS, Analysis, Part
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.diagnostics.consensus import Method
from numpyro_phylo.diagnostics.logs import chain_files, read_logs, write_logs
from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.diagnostics.predictive import predictive_checks
from numpyro_phylo.diagnostics.verdict import Targets, diagnose
from numpyro_phylo.io.tables import read_dates
from numpyro_phylo.io.trees import write_trees
from numpyro_phylo.runs.until_converged import Run, run_until_converged

NOT_CONVERGED, INTERRUPTED = 3, 130

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# Predictive checks simulate about so many cells, and are left out if that allows too few draws.
_CELLS_TO_SIMULATE, _PREDICTIONS = 100_000_000, (40, 200)

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_POSITIVE = click.FloatRange(0, min_open=True)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Say what is wrong with the input or the disk in one line."""
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Note: {message}", err=True)
        try:
            return super().invoke(context)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = (
                " Earlier files, and any checkpoint, are whole. Make room, and resume." * is_full
            )
            raise click.ClickException(f"{error.filename}: {error.strerror}.{advice}") from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted. To carry on, repeat the command.", err=True)
            sys.exit(INTERRUPTED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="numpyro-phylo")
def main() -> None:
    """Bayesian phylogenetics. The exit status is 0 if the chains converged, and 3 if not."""
    numpyro.set_platform("cpu")
    numpyro.enable_x64()
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    usual = Targets()
    options = [
        click.option(
            "--out",
            type=click.Path(file_okay=False, path_type=Path),
            help="The folder for the results. By default it is named after the file.",
        ),
        click.option("--overwrite", is_flag=True, help="Replace earlier results there."),
        click.option("--dates", type=_FILE, help="A table of names and sampling dates."),
        click.option(
            "--summary",
            type=click.Choice(get_args(Method)),
            help="By default majority, or for dated trees mcc.",
        ),
        click.option(
            "--outgroup", multiple=True, metavar="NAME", help="Root the summary on these."
        ),
        click.option(
            "--ess", type=click.FloatRange(1, 1e9), default=usual.ess, help="The target ESS."
        ),
        click.option(
            "--asdsf", type=click.FloatRange(1e-4, 1), default=usual.asdsf, help="The target ASDSF."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _duration(_: Any, __: Any, text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([smhd])[a-z]*)?", text.strip().lower())
    if not found or not float(found[1]):
        raise click.BadParameter("Write it as in 90s, 30m, 2h or 1d.")
    return float(found[1]) * _SECONDS[found[2] or "s"]


@main.command()
@click.argument("file", type=_FILE)
@_shared_options
@click.option("--dates-in-names", is_flag=True, help="Take each date from the end of its name.")
@click.option("--clock", type=click.Choice(list(CLOCKS)), help="With dates. By default strict.")
@click.option("--clock-rate", type=_POSITIVE, help="Fix the substitutions at a site in a year.")
@click.option("--population", type=click.Choice(list(POPULATIONS)), help="By default growth.")
@click.option("--print-model", is_flag=True, help="Print the model as a script, and stop.")
@click.option("--model", type=_FILE, help="Use the model in such a script.")
@click.option("--time-limit", default="1h", callback=_duration, help="As in 90s, 30m or 2h.")
@click.option("--resume", is_flag=True, help="Carry on a run that has already written results.")
@click.option("--chains", type=click.IntRange(2, 1024), help="By default one for each core.")
@click.option("--warmup", type=click.IntRange(0), default=1000, help="Iterations of warm-up.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0)
def run(**options: Any) -> None:
    """Infer trees from the alignment in FILE, until they have converged or time is up."""
    analysis = Analysis(*(options[name] for name in Analysis._fields))
    _refuse_conflicts(analysis, options)
    arguments = analysis.read()
    summary = SummaryOptions(options["summary"], options["outgroup"])
    summary.check(arguments[0].taxa, analysis.is_dated)
    if path := options["model"]:
        script, defined = Part(f"That of {path}", path.read_text("utf-8-sig")), runpy.run_path(path)
    else:
        script, defined = analysis.script(options["seed"], *arguments), {"__name__": "model"}
        exec(script.code, defined)
    if options["print_model"]:
        return click.echo(script.code.encode(), nl=False)
    if not callable(defined.get("model")):
        raise InputError(f"{path} has no function called model. Start from --print-model.")

    folder = options["out"] or default_folder(analysis.file, "results")
    _prepare_run(folder, [analysis.file, analysis.dates], options["resume"], options["overwrite"])
    facts = {"Data": f"{analysis.file.name}: {repr(arguments[0])[10:-1]}", "Model": script.name}
    click.echo("\n".join([*facts.values(), "Compiling the sampler."]), err=True)
    result = run_until_converged(
        random.key(options["seed"]),
        defined["model"],
        *arguments,
        targets=Targets(ess=options["ess"], asdsf=options["asdsf"]),
        time_limit=options["time_limit"],
        num_chains=options["chains"],
        num_warmup=options["warmup"],
        checkpoint=folder / CHECKPOINT,
    )
    if result.shape[1]:
        report = Report(
            analysis.file.name,
            facts | {"Run": result.ending},
            result,
            result.verdict,
            population=defined.get("population"),
            predictions=_predictions(result, arguments[0].shape),
            script=script.code,
        )
        _write_draws(result, folder)
        show(write_results(report, summary, folder), result, folder)
    else:
        click.echo(f"{result.ending} There are no results yet.")
    if not result.converged:
        if result.stopped_by == "time limit":
            click.echo("To carry on, repeat the command with --resume.")
        sys.exit(NOT_CONVERGED)


def _refuse_conflicts(analysis: Analysis, options: dict[str, Any]) -> None:
    pairs = [("resume", "overwrite"), ("dates", "dates_in_names")]
    for pair in pairs + [("model", name) for name in ("clock", "population", "clock_rate")]:
        if all(map(options.get, pair)):
            raise click.UsageError("Give --{} or --{}, not both.".format(*pair).replace("_", "-"))
    if (analysis.clock or analysis.population) and not analysis.is_dated:
        raise click.UsageError("--clock and --population need dates, or --clock-rate.")


def _prepare_run(folder: Path, inputs: list[Path | None], resume: bool, overwrite: bool) -> None:
    advice = "Give another --out, or --overwrite to start afresh."
    if has_checkpoint := (folder / CHECKPOINT).exists():
        advice = f"Give --resume to carry on that run. Otherwise: {advice[0].lower()}{advice[1:]}"
    prepare(folder, inputs, overwrite or (resume and has_checkpoint), advice)
    if overwrite:
        (folder / CHECKPOINT).unlink(missing_ok=True)


def _predictions(result: Run, shape: tuple[int, int]) -> Any:
    num_draws = min(_CELLS_TO_SIMULATE // (shape[0] * shape[1]), _PREDICTIONS[1])
    if num_draws >= _PREDICTIONS[0]:
        return predictive_checks(random.key(0), result, num_draws=num_draws)
    return None


def _write_draws(result: Run, folder: Path) -> None:
    if len(result.tree_sites) == 1:
        write_trees(result.trees, folder / "trees.nex")
    logs = write_logs(result, folder / "chain", trees=False)
    for path in results_in(folder):
        if path.suffix == ".log" and path not in logs:  # An earlier run had more chains.
            path.unlink()


@main.command()
@click.argument("files", nargs=-1, required=True, type=_FILE)
@_shared_options
@click.option(
    "--burn-in",
    type=click.FloatRange(0),
    help="The share of each chain to drop or, from 1 up, the number of samples. By default 0.25 "
    "of a log, and none of a .nc file.",
)
@click.option("--rooted/--unrooted", default=None, help="By default, as the trees are written.")
def summarize(files: tuple[Path, ...], **options: Any) -> None:
    """Diagnose and summarise FILES: the logs of MrBayes, BEAST or the like, or one .nc file.

    Give each chain's tree log, its parameter log, or both. They may still be being written.
    """
    folder, inputs = options["out"] or default_folder(files[0], "summary"), [*files]
    if (folder / CHECKPOINT).exists():
        raise InputError(f"{folder} holds a run. Give another --out.")
    facts = {"File": str(files[0])}
    if not (is_netcdf := any(path.suffix == ".nc" for path in files)):
        chains = [[path for path in each if path] for each in chain_files(files)]
        facts = {f"Chain {i}": ", ".join(map(str, paths)) for i, paths in enumerate(chains, 1)}
    prepare(folder, inputs, options["overwrite"], "Give another --out, or --overwrite.")
    posterior = (_read_netcdf if is_netcdf else _read_logs)(files, options)
    summary = SummaryOptions(options["summary"], options["outgroup"])
    if len(posterior.tree_sites) == 1:
        summary.check(posterior.trees.taxa, posterior.splits().rooted)
    verdict = diagnose(posterior, Targets(ess=options["ess"], asdsf=options["asdsf"]))
    report = Report(files[0].name, facts, posterior, verdict)
    show(write_results(report, summary, folder), verdict, folder)
    sys.exit(0 if verdict else NOT_CONVERGED)


def _read_logs(files: tuple[Path, ...], options: dict[str, Any]) -> Posterior:
    burn_in = 0.25 if options["burn_in"] is None else options["burn_in"]
    dates = options["dates"] and read_dates(options["dates"])
    return read_logs(files, burn_in, dates=dates, rooted=options["rooted"])


def _read_netcdf(files: tuple[Path, ...], options: dict[str, Any]) -> Posterior:
    if len(files) > 1 or options["dates"] or options["rooted"] is not None:
        raise click.UsageError(
            "A .nc file is a whole run. Give it alone, with no dates or rooting."
        )
    posterior = Posterior.of(files[0])
    return posterior.without(options["burn_in"] or 0, str(files[0]))


if __name__ == "__main__":
    main()
