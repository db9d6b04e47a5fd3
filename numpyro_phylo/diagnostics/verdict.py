"""Whether a run can be trusted, in plain words."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.data.taxa import describe_names
from numpyro_phylo.diagnostics.node_statistics import Spread
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.diagnostics.split_checks import TreeDiagnostics
from numpyro_phylo.diagnostics.stored_trees import SAMPLE_DIMS
from numpyro_phylo.diagnostics.traces import scalar_traces, topological_names
from numpyro_phylo.diagnostics.tree_ess import FEWEST_DRAWS
from numpyro_phylo.trees.tree import trees_among

# With so much of every chain on one topology, there is too little variation to measure an ESS by.
_SETTLED_SHARE = 0.95
_ROUNDING = 1e-13
_APART, _MOST_DIVERGING, _LONGEST_FORECAST = 0.5, 0.05, 100


@dataclass(frozen=True)
class Targets:
    """What a converged run must reach.

    :param ess: of every parameter and of the tree, over all chains. No split's standard error may
        exceed that of a frequency of one half in so many independent draws.
    :param r_hat: a bound for every parameter and the topology.
    :param asdsf: for two chains. Of m chains, √(m/2) times as much is allowed, which leaves their
        pooled frequencies as precise.
    :param max_sdsf: the largest standard deviation of a split's frequency among the chains.
    """

    ess: float = 400.0
    r_hat: float = 1.01
    asdsf: float = 0.01
    max_sdsf: float = 0.05

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = 1 if name == "r_hat" else 0
            if not least < value < math.inf:
                raise ValueError(f"{name} must be above {least}, found {value}.")

    def asdsf_of(self, num_chains: int) -> float:
        return self.asdsf * math.sqrt(max(num_chains, 2) / 2)

    @property
    def split_error(self) -> float:
        return 0.5 / math.sqrt(self.ess)


class Problem(NamedTuple):
    finding: str
    shortfall: float  # About how many times as long a run would cure it. Zero if none would.
    advice: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """What `diagnose` finds. Print it. It is true if the run has converged."""

    problems: list[Problem]
    notes: list[str] = field(default_factory=list)
    parameters: Any = None  # A pandas table of each number that varies.
    trees: dict[str, TreeDiagnostics] = field(default_factory=dict)
    targets: Targets = Targets()

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def shortfall(self) -> float:
        return max((problem.shortfall for problem in self.problems), default=0.0)

    @property
    def headline(self) -> str:
        if self.converged:
            return "Converged: the chains agree, and have enough independent draws."
        return "Not converged: do not rely on these results yet."

    @property
    def findings(self) -> list[str]:
        return [problem.finding for problem in self.problems] + self.notes

    @property
    def advice(self) -> list[str]:
        advice = [problem.advice for problem in self.problems if problem.advice]
        if self.shortfall > _LONGEST_FORECAST and not advice:
            advice.append("Run far longer. If the traces drift at first, drop more of their start.")
        elif 0 < self.shortfall <= _LONGEST_FORECAST:
            advice.append(f"Run about {max(math.ceil(self.shortfall), 2)} times as long.")
        return list(dict.fromkeys(advice))

    @property
    def figures(self) -> list[str]:
        found = [f"{site}: {checks}" for site, checks in self.trees.items()]
        if self.parameters is not None and self.parameters["ess"].notna().any():
            ess, r_hat = self.parameters["ess"].min(), self.parameters["r_hat"].max()
            found.append(f"parameters: lowest ESS {ess:.0f}, highest R-hat {r_hat:.3f}")
        return found

    def __bool__(self) -> bool:
        return self.converged

    def __repr__(self) -> str:
        lines = [self.headline, *(f"- {finding}" for finding in self.findings)]
        if self.advice:
            lines.append(f"What to do: {' '.join(self.advice)}")
        return "\n".join(lines + self.figures)


def diagnose(draws: Draws, targets: Targets | None = None) -> Verdict:
    """Check every parameter and tree of a run, and say what to do next.

    :param draws: a run, as `Posterior.of` takes it, without its warm-up or burn-in.
    """
    posterior, targets = Posterior.of(draws), targets or Targets()
    num_chains, num_draws = posterior.shape
    if num_draws < FEWEST_DRAWS:
        return Verdict([Problem(f"A chain has only {num_draws} draws.", math.inf)], targets=targets)
    trees = {x: TreeDiagnostics(posterior.splits(x), num_chains) for x in posterior.tree_sites}
    settled = [site for site, checks in trees.items() if checks.top_share >= _SETTLED_SHARE]
    traces = scalar_traces(posterior)
    for site in settled:
        for name in set(topological_names(site)) - posterior.samples.keys():
            traces.pop(name, None)
    empty = [name for name, x in traces.items() if np.isnan(x).all()]
    traces = {name: x for name, x in traces.items() if name not in empty}
    table = _parameter_table(traces)

    problems = [
        problem
        for site, checks in trees.items()
        for problem in _tree_problems(checks, targets, site in settled, _tree_name(site, trees))
    ]
    problems += [*_parameter_problems(table, targets), *_run_problems(posterior, traces)]
    notes = [
        f"One topology of {_tree_name(site, trees)} has at least {_SETTLED_SHARE:.0%} of "
        "every chain, so its tree ESS, R-hat and ASDSF say little, and are not used."
        for site in settled
    ]
    if 0 < (share := np.mean(posterior.stats.get("diverging", 0))) <= _MOST_DIVERGING:
        notes.append(f"NUTS diverged in {share:.2%} of the draws, which is too few to fail a run.")
    if empty:
        notes.append(f"Every draw of {describe_names(empty)} is NaN, and is not used.")
    if not trees:
        notes.append("There are no trees here, so nothing shows whether topologies are stuck.")
    return Verdict(problems, notes, table, trees, targets)


def _parameter_table(traces: dict[str, np.ndarray]) -> Any:
    """ArviZ's bulk ESS and rank-normalised R-hat. A lone chain is cut in two."""
    import arviz
    import pandas as pd
    import xarray

    traces = {name: x for name, x in traces.items() if not np.allclose(x, x.flat[0], _ROUNDING, 0)}
    if not traces:
        return pd.DataFrame(columns=[*Spread._fields, "ess", "r_hat"], dtype=float)
    values = np.stack(list(traces.values()))
    table = pd.DataFrame(Spread.of(values.reshape(len(values), -1))._asdict(), list(traces))
    if values.shape[1] == 1:
        values = values[..., values.shape[2] % 2 :].reshape(len(values), 2, -1)
    data = xarray.Dataset({"x": (("name", *SAMPLE_DIMS), values)})
    with warnings.catch_warnings(action="ignore"):  # A chain that never moves has no variance.
        ess, r_hat = arviz.ess(data)["x"].values, arviz.rhat(data)["x"].values
    table = table.assign(ess=np.nan_to_num(ess), r_hat=np.where(np.isnan(r_hat), np.inf, r_hat))
    table.loc[[_says_little(x) for x in traces.values()], ["ess", "r_hat"]] = np.nan
    return table


def _says_little(trace: np.ndarray) -> bool:
    """Whether it has gaps, or is an indicator that every chain has all but settled."""
    shares = trace.mean(axis=1)
    is_settled = max(shares.min(), 1 - shares.max()) >= _SETTLED_SHARE
    return bool(np.isnan(shares).any() or (is_settled and np.isin(trace, (0, 1)).all()))


def _tree_name(site: str, trees: dict[str, TreeDiagnostics]) -> str:
    return "the tree" if len(trees) == 1 else f"the tree {site!r}"


def _tree_problems(
    checks: TreeDiagnostics, targets: Targets, is_settled: bool, tree: str
) -> Iterator[Problem]:
    chains = "chains" if checks.num_chains > 1 else "halves of the chain"
    kind = "clade" if checks.splits.rooted else "split"
    if checks.max_sdsf > targets.max_sdsf:
        worst = checks.deviations.argmax()
        shares = checks.frequencies[:, worst]
        names = describe_names(checks.members(worst))
        finding = (
            f"The {chains} disagree about {tree}. The {kind} of {names} has "
            f"frequencies from {shares.min():.2f} to {shares.max():.2f} (standard deviation "
            f"{checks.max_sdsf:.3f}, target {targets.max_sdsf:g})."
        )
        advice = (
            "The chains seem to sit on different peaks, which a longer run may not cure. Use "
            "heated chains, or a longer warm-up of TreeNUTS, which searches for peaks."
        )
        shortfall = (checks.max_sdsf / targets.max_sdsf) ** 2
        yield Problem(finding, shortfall, advice if np.ptp(shares) > _APART else "")
    if not is_settled and checks.asdsf > (most := targets.asdsf_of(checks.num_chains)):
        yield Problem(
            f"On average, {kind} frequencies in {tree} differ too much between the {chains} (ASDSF "
            f"{checks.asdsf:.4f}, target {most:.2g}).",
            (checks.asdsf / most) ** 2,
        )
    if checks.max_split_error > targets.split_error:
        names = describe_names(checks.members(checks.split_errors.argmax()))
        yield Problem(
            f"The probability of the {kind} of {names} has a standard error of "
            f"{checks.max_split_error:.3f} (target {targets.split_error:.2g}).",
            (checks.max_split_error / targets.split_error) ** 2,
        )
    if not is_settled and checks.ess < targets.ess:
        yield Problem(
            f"The topologies of {tree} are worth only {math.floor(checks.ess)} independent draws "
            f"(target {targets.ess:g}).",
            targets.ess / checks.ess,
        )
    if not is_settled and checks.r_hat >= targets.r_hat:
        yield Problem(
            f"R-hat on the topology of {tree} is {checks.r_hat:.3f} (target {targets.r_hat:g}).",
            _r_hat_shortfall(checks.r_hat, targets),
        )


def _parameter_problems(table: Any, targets: Targets) -> Iterator[Problem]:
    if len(apart := table["r_hat"][table["r_hat"] >= targets.r_hat].sort_values(ascending=False)):
        yield Problem(
            f"The chains differ or drift in {describe_names(list(apart.index))} (R-hat up to "
            f"{apart.max():.3f}, target {targets.r_hat:g}).",
            _r_hat_shortfall(apart.max(), targets),
        )
    if len(few := table["ess"][table["ess"] < targets.ess].sort_values()):
        yield Problem(
            f"There are too few independent draws of {describe_names(list(few.index))} (ESS down "
            f"to {math.floor(few.min())}, target {targets.ess:g}).",
            targets.ess / max(few.min(), 1.0),
        )


def _r_hat_shortfall(r_hat: float, targets: Targets) -> float:
    return (min(r_hat, 1e6) ** 2 - 1) / (targets.r_hat**2 - 1)


def _run_problems(posterior: Posterior, traces: dict[str, np.ndarray]) -> Iterator[Problem]:
    if posterior.shape[0] == 1:
        finding = "There is only one chain, and no chain can show that it has missed a peak."
        yield Problem(finding, 0.0, "Run at least two chains, from different starts.")
    if traces and all((x == x[:, :1]).all() for x in traces.values()):
        yield Problem("Nothing changes from draw to draw.", 0.0, "Check the model and its start.")
    elif traces and _has_twins(list(traces.values())):
        yield Problem("Two chains are copies of each other.", 0.0, "Give each its own seed.")
    if gaps := [name for name, x in traces.items() if np.isnan(x).any()]:
        yield Problem(f"Some draws of {describe_names(gaps)} are NaN.", 0.0, "Check the model.")
    if unchecked := sorted(trees_among(posterior.samples).keys() - posterior.tree_sites):
        finding = f"{describe_names(unchecked)} holds several trees in a draw, and is not checked."
        yield Problem(finding, 0.0, "Diagnose each of them, as in draws[site][:, :, 0].")
    if (share := np.mean(posterior.stats.get("diverging", 0))) > _MOST_DIVERGING:
        advice = "Raise target_accept_prob or reparameterise the model, and start afresh."
        yield Problem(f"NUTS diverged in {share:.0%} of the draws.", 0.0, advice)


def _has_twins(traces: list[np.ndarray]) -> bool:
    chains = {hash(tuple(x[chain].tobytes() for x in traces)) for chain in range(len(traces[0]))}
    return len(chains) < len(traces[0])
