"""Runs as the logs of MrBayes and BEAST: a file of trees and one of parameters for each chain."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import describe_names
from numpyro_phylo.diagnostics.posterior import Draws, Posterior, after_burn_in
from numpyro_phylo.diagnostics.traces import scalar_traces, topological_names
from numpyro_phylo.io.files import FilePath, holds_trees
from numpyro_phylo.io.parameter_logs import read_parameter_log, write_parameter_log
from numpyro_phylo.io.trees import read_tree_log, write_trees
from numpyro_phylo.trees.dating import dated
from numpyro_phylo.trees.tree import Tree, stack_trees

USUAL_BURN_IN = 0.25

_PARTNERS = {"t": "p", "trees": "log", "treelist": "trace"}
_PARTNERS |= {parameters: trees for trees, parameters in _PARTNERS.items()}
_LOG_NAME = re.compile(rf"(.*)\.({'|'.join(_PARTNERS)})((?:\.txt)?(?:\.gz)?)")


class ChainFiles(NamedTuple):
    trees: Path | None
    parameters: Path | None

    @property
    def kinds(self) -> tuple[bool, bool]:
        return self.trees is not None, self.parameters is not None


class _Chain(NamedTuple):
    trees: Tree | None
    columns: dict[str, np.ndarray]
    is_marked_unrooted: bool = False

    @property
    def size(self) -> int:
        return len(self.trees) if self.trees else len(next(iter(self.columns.values())))

    def at(self, rows: Any) -> _Chain:
        columns = {name: values[rows] for name, values in self.columns.items()}
        return self._replace(trees=self.trees and self.trees[rows], columns=columns)


def read_logs(
    paths: FilePath | Iterable[FilePath],
    burn_in: float = USUAL_BURN_IN,
    *,
    dates: TipDates | None = None,
    rooted: bool | None = None,
) -> Posterior:
    """The logs of another program's chains, which may still be running.

    :param paths: for each chain its trees, its parameters, or both. "run.t" and "run.p" find each
        other, as do "run.trees" and "run.log". Others are paired in the order given.
    :param burn_in: the share of each chain to drop or, from 1 up, the number of samples.
    :param dates: those of the tips, which place dated trees in the calendar.
    :param rooted: whether the trees are dated. By default, if each has a root with two children,
        and is not marked [&U].
    """
    files = chain_files(paths)
    chains = _of_one_size([_read_chain(each, burn_in) for each in files])
    names, size = list(chains[0].columns), chains[0].size
    for each, chain in zip(files, chains, strict=True):
        if odd := sorted(set(names) ^ set(chain.columns)):
            raise InputError(
                f"Only one of {files[0].parameters} and {each.parameters} has the column "
                f"{describe_names(odd)}. The chains must be of one model."
            )
    samples: dict[str, Any] = {x: np.stack([chain.columns[x] for chain in chains]) for x in names}
    if parts := [chain.trees for chain in chains if chain.trees]:
        rooted = False if rooted is None and chains[0].is_marked_unrooted else rooted
        for name in topological_names("tree"):  # Our own logs have these, but the trees give them.
            samples.pop(name, None)
        del chains
        trees = stack_trees(parts.pop() if len(parts) == 1 else parts)
        del parts
        trees = _dated_if_rooted(trees, dates, rooted)
        samples["trees" if "tree" in samples else "tree"] = trees.with_batch_shape(len(files), size)
    return Posterior(samples)


def chain_files(paths: FilePath | Iterable[FilePath]) -> list[ChainFiles]:
    names = [paths] if isinstance(paths, str | os.PathLike) else paths
    given = [Path(name).expanduser() for name in names]
    given = list({path.resolve(): path for path in given}.values())  # A chain agrees with itself.
    if not given:
        raise InputError("Expected at least one log, found none.")
    is_trees = list(map(holds_trees, given))
    trees = [path for path, flag in zip(given, is_trees, strict=True) if flag]
    tables = [path for path in given if path not in trees]
    by_name = [ChainFiles(path, _partner(path)) for path in trees]
    claimed = {each.parameters.resolve() for each in by_name if each.parameters}
    by_name += [
        ChainFiles(_partner(path), path) for path in tables if path.resolve() not in claimed
    ]
    if len(trees) == len(tables) and not all(all(each.kinds) for each in by_name):
        return list(map(ChainFiles, trees, tables, strict=True))
    if len({each.kinds for each in by_name}) > 1:
        lone = next(each.trees or each.parameters for each in by_name if not all(each.kinds))
        raise InputError(f"{lone} lacks its chain's other log. Give two files for every chain.")
    return by_name


def _partner(path: Path) -> Path | None:
    name = _LOG_NAME.fullmatch(path.name)
    other = name and path.with_name(f"{name[1]}.{_PARTNERS[name[2]]}{name[3]}")
    return other if other and other.is_file() else None


def _read_chain(files: ChainFiles, burn_in: float) -> _Chain:
    tree_log = read_tree_log(files.trees) if files.trees else None
    trees, tree_states, is_marked = tree_log or (None, None, False)
    log = read_parameter_log(files.parameters) if files.parameters else None
    if trees and len(set(trees.annotations.get("weight", np.zeros((1, 1)))[:, -1])) > 1:
        raise InputError(f"{files.trees} lists trees by weight. Give the chain's own log.")
    for path, states in (files.trees, tree_states), (files.parameters, log and log.states):
        if states is not None and (falls := np.diff(states) < 0).any():
            raise InputError(
                f"{path}: the steps start again after sample {falls.argmax() + 1}, so it holds "
                "several chains. Give each in a file of its own."
            )
    chain = _Chain(trees, log.columns if log else {}, is_marked)
    lag = 1 + chain.size // 100  # How far one log of a running chain may be behind the other.
    if trees and log and tree_states is not None and log.states is not None:
        _, of_trees, rows = np.intersect1d(tree_states, log.states, return_indices=True)
        if not len(rows):
            raise InputError(f"{files.trees} and {files.parameters} have no step in common.")
        if len(trees) - len(rows) > lag:
            message = f"{files.trees}: only {len(rows)} of its {len(trees)} trees have parameters."
            warnings.warn(f"{message} The others are left out.", stacklevel=4)
        columns = {name: values[rows] for name, values in log.columns.items()}
        chain = chain._replace(trees=trees[of_trees], columns=columns)
    elif trees and log:
        if abs(len(trees) - log.num_rows) > lag:
            raise InputError(
                f"{files.trees} has {len(trees)} samples and {files.parameters} has "
                f"{log.num_rows}, and no step numbers match them up. Log both equally often."
            )
        chain = chain.at(slice(min(len(trees), log.num_rows)))
    return chain.at(after_burn_in(burn_in, chain.size, str(files.trees or files.parameters)))


def _of_one_size(chains: list[_Chain]) -> list[_Chain]:
    sizes = [chain.size for chain in chains]
    if min(sizes) == max(sizes):
        return chains
    message = f"The chains have {sizes} samples after burn-in. Each is thinned to {min(sizes)}."
    warnings.warn(message, stacklevel=3)
    return [x.at(np.linspace(0, x.size - 1, min(sizes)).round().astype(int)) for x in chains]


def _dated_if_rooted(trees: Tree, dates: TipDates | None, rooted: bool | None) -> Tree:
    if not ((trees.has_root and trees.has_lengths) if rooted is None else rooted):
        if dates is not None:
            raise InputError(f"{trees.source} has unrooted trees, which dates cannot place.")
        return trees
    if "clockrate" in trees.annotations:  # MrBayes logs each time multiplied by this.
        lengths = trees.branch_lengths / trees.annotations.pop("clockrate")[:, -1:].astype(float)
        trees = Tree(trees.parent, lengths, trees.taxa, trees.annotations, trees.source)
    return dated(trees, dates and dates.select_taxa(trees.taxa))


def write_logs(draws: Draws, stem: FilePath, *, trees: bool = True) -> list[Path]:
    """Write each chain's numbers for Tracer, and its trees for TreeAnnotator, and list the files.

    :param stem: "out/run" gives "out/run1.log", "out/run1.trees", "out/run2.log" and so on.
    :param trees: whether to write the trees too.
    """
    posterior, written = Posterior.of(draws), []
    traces, sites = scalar_traces(posterior), posterior.tree_sites if trees else []
    for chain in range(posterior.shape[0]):
        if traces:
            written.append(Path(f"{stem}{chain + 1}.log"))
            write_parameter_log({name: x[chain] for name, x in traces.items()}, written[-1])
        for site in sites:
            label = "." + re.sub(r"\W", "_", site) if len(sites) > 1 else ""
            written.append(Path(f"{stem}{chain + 1}{label}.trees"))
            write_trees(posterior[site][chain], written[-1])
    return written
