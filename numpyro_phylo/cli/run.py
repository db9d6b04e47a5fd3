"""`numpyro-phylo run`."""

import inspect
import os
import re
import runpy
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import click
from jax import random

from numpyro_phylo.cli.data import Data, DataOptions
from numpyro_phylo.cli.folder import CHECKPOINT, RESULTS_OF_A_RUN, Folder
from numpyro_phylo.cli.options import FILE, INTERRUPTED, NOT_CONVERGED, shared_options, targets_in
from numpyro_phylo.cli.report import Report
from numpyro_phylo.cli.results import SummaryOptions, write_posterior, write_summary
from numpyro_phylo.cli.script import CLOCKS, POPULATIONS, ModelOptions, Part
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.diagnostics.logs import write_logs
from numpyro_phylo.diagnostics.predictive import predictive_checks
from numpyro_phylo.io.trees import write_trees
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.runs.until_converged import Run, run_until_converged

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+) *([smhd]|(?:sec|second|min|minute|hr|hour|day)s?)?")
# Predictive checks simulate about so many cells, and are left out if that allows too few draws.
_CELLS_TO_SIMULATE, _FEWEST_PREDICTIONS, _MOST_PREDICTIONS = 100_000_000, 40, 200


def _duration(_: Any, __: Any, text: str) -> float:
    found = _DURATION.fullmatch(text.strip().lower())
    if not found or not float(found[1]):
        raise click.BadParameter("Write it as in 90s, 30m, 2h or 1d.")
    return float(found[1]) * _SECONDS[(found[2] or "s")[0]]


@click.command()
@click.argument("file", type=FILE)
@shared_options
@click.option(
    "--alphabet", type=click.Choice(["dna", "protein"]), help="By default, by its letters."
)
@click.option("--dots", type=click.Choice(["match", "missing"]), help="What '.' means, if unclear.")
@click.option("--clock", type=click.Choice(list(CLOCKS)), help="With dates. By default strict.")
@click.option(
    "--clock-rate",
    type=click.FloatRange(0, 1e9, min_open=True),
    help="Fix the substitutions at a site in a year.",
)
@click.option("--population", type=click.Choice(list(POPULATIONS)), help="By default growth.")
@click.option("--print-model", is_flag=True, help="Print the model as a script, and stop.")
@click.option("--model", type=FILE, help="Use the model in such a script.")
@click.option("--time-limit", default="1h", callback=_duration, help="As in 90s, 30m or 2h.")
@click.option("--resume", is_flag=True, help="Carry on a run that has already written results.")
@click.option("--chains", type=click.IntRange(2, 1024), help="By default one for each core.")
@click.option("--warmup", type=click.IntRange(0), default=1000, help="Iterations of warm-up.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="Of all randomness.")
def run(**options: Any) -> None:
    """Infer trees from the alignment in FILE, until they have converged or time is up."""
    _refuse_conflicts(options)
    data = DataOptions(*map(options.get, DataOptions._fields)).read()  # type: ignore[arg-type]
    summary = SummaryOptions(options["summary"], options["outgroup"])
    summary.check(data.alignment.taxa, _is_dated(options))
    script, kernel = _model(options, data)
    if options["print_model"]:
        return click.echo(script.code.encode(), nl=False)

    name, alignment = click.format_filename(options["file"], shorten=True), data.alignment
    facts = {"Data": f"{name}: {len(alignment.taxa):,} taxa and {alignment.num_sites:,} sites"}
    facts["Model"] = script.name
    folder = Folder(options["out"], options["file"], "results", RESULTS_OF_A_RUN)
    with folder.held():
        _check(folder, options)
        click.echo("\n".join([*facts.values(), "Compiling the sampler."]), err=True)
        if options["overwrite"]:
            # A model that cannot start must not cost the earlier results.
            kernel.init(random.key(0), options["warmup"], None, (*data.arguments.values(),), {})
            for path in *folder.results(), folder.path / CHECKPOINT:
                path.unlink(missing_ok=True)
        result = _sample(kernel, data, folder.path / CHECKPOINT, options)
        if result.shape[1]:
            _write_draws(result, folder)
            facts |= {"Run": result.ending, "Seed": str(options["seed"])}
            predictions = _predictions(result, alignment.shape)
            report = Report(name, facts, result, result.verdict, predictions, script.code)
            write_summary(report, summary, folder.path, conclusion=str(result))
        else:
            click.echo(f"{result.ending} There are no results yet.")
    if not result.converged:
        if result.stopped_by == "time limit":
            click.echo(_how_to_resume(options))
        sys.exit(NOT_CONVERGED)


def _is_dated(options: dict[str, Any]) -> bool:
    return any(map(options.get, ("dates", "dates_in_names", "clock_rate")))


def _refuse_conflicts(options: dict[str, Any]) -> None:
    pairs = [("resume", "overwrite"), ("dates", "dates_in_names")]
    for pair in pairs + [("model", name) for name in ModelOptions._fields]:
        if all(map(options.get, pair)):
            raise click.UsageError("Give --{} or --{}, not both.".format(*pair).replace("_", "-"))
    if (options["clock"] or options["population"]) and not _is_dated(options):
        raise click.UsageError("--clock and --population need dates, or --clock-rate.")


def _model(options: dict[str, Any], data: Data) -> tuple[Part, TreeNUTS]:
    """A script, and the kernel for its model."""
    if path := options["model"]:
        script = Part(f"That of {click.format_filename(path)}", path.read_text("utf-8-sig"))
        sys.path.insert(0, str(path.resolve().parent))  # As when Python runs it.
        defined = runpy.run_path(path)
    else:
        chosen = ModelOptions(*map(options.get, ModelOptions._fields))  # type: ignore[arg-type]
        script, defined = chosen.script(data, options["seed"]), {"__name__": "model"}
        exec(script.code, defined)
    if not callable(model := defined.get("model")):
        raise InputError(f"{path} has no function called model. Start from --print-model.")
    try:
        inspect.signature(model).bind(*data.arguments.values())
    except TypeError:
        raise InputError(
            f"The model in {path} takes {inspect.signature(model)}, and these options give it "
            f"({', '.join(data.arguments)}). The tips come from --dates or --dates-in-names."
        ) from None
    kernel = defined.get("kernel")
    return script, kernel if isinstance(kernel, TreeNUTS) else TreeNUTS(model)


def _check(folder: Folder, options: dict[str, Any]) -> None:
    has_checkpoint = (folder.path / CHECKPOINT).exists()
    resuming = "--resume to carry on that run, or " * has_checkpoint
    folder.check(
        [options[name] for name in ("file", "dates", "model")],
        may_replace=options["overwrite"] or (options["resume"] and has_checkpoint),
        advice=f"Give {resuming}--overwrite to start afresh, or another --out.",
    )
    if options["resume"] and not has_checkpoint:
        warnings.warn(f"{folder.path} has no checkpoint, so this run starts afresh.", stacklevel=1)


def _sample(kernel: TreeNUTS, data: Data, checkpoint: Path, options: dict[str, Any]) -> Run:
    # A scheduler's polite signal saves a checkpoint, as Ctrl-C does.
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run_until_converged(
            random.key(options["seed"]),
            kernel,
            *data.arguments.values(),
            targets=targets_in(options),
            time_limit=options["time_limit"],
            num_chains=options["chains"],
            num_warmup=options["warmup"],
            checkpoint=checkpoint,
        )
    except KeyboardInterrupt:
        click.echo(f"\nInterrupted. {_how_to_resume(options)}", err=True)
        os._exit(INTERRUPTED)  # XLA may still be compiling, and would crash a tidy exit.
    finally:
        signal.signal(signal.SIGTERM, usual)


def _how_to_resume(options: dict[str, Any]) -> str:
    instead = " in place of --overwrite" * options["overwrite"]
    return f"To carry on, repeat the command with --resume{instead}."


def _write_draws(result: Run, folder: Folder) -> None:
    write_posterior(result, folder.path)
    if len(result.tree_sites) == 1:
        write_trees(result.trees, folder.path / "trees.nex")
    write_logs(result, folder.path / "chain", trees=len(result.tree_sites) > 1)


def _predictions(result: Run, shape: tuple[int, int]) -> Any:
    """A table, or the reason why there is none."""
    num_draws = min(_CELLS_TO_SIMULATE // (shape[0] * shape[1]), _MOST_PREDICTIONS)
    if num_draws < _FEWEST_PREDICTIONS:
        return "The alignment is too large to check here. Use predictive_checks in Python."
    try:
        return predictive_checks(random.key(0), result, num_draws=num_draws)
    except (ValueError, NotImplementedError) as error:
        return f"This model could not be checked. {error}"
