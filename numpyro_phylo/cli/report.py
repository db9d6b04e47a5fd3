"""The report: one page that says whether to trust a run, and what it found."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.cli.html import Markup, cell, facts, figure, page, table, tag
from numpyro_phylo.data.calendar import calendar_date
from numpyro_phylo.diagnostics.credibility import credible_set
from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.diagnostics.split_checks import TreeDiagnostics
from numpyro_phylo.diagnostics.traces import scalar_traces
from numpyro_phylo.diagnostics.verdict import Verdict
from numpyro_phylo.plots.axes import YEARS
from numpyro_phylo.plots.chains import plot_split_frequencies, plot_trace, plot_tree_space
from numpyro_phylo.plots.time import has_coalescent, plot_population_size
from numpyro_phylo.plots.trees import plot_tree, tree_figure_size
from numpyro_phylo.trees.rooting import rooted
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_MOST_PARAMETERS, _MOST_SPLITS, _MOST_NAMES, _NUM_TRACES = 40, 10, 6, 3
_LONGEST_VECTOR, _UNUSUAL = 6, 0.01


class Report(NamedTuple):
    title: str
    facts: Mapping[str, str]
    posterior: Posterior
    verdict: Verdict
    predictions: Any = None  # What `predictive_checks` gives, or why it could not.
    script: str = ""

    def html(self, summary: Tree | None, caption: str) -> str:
        sections = {
            "Summary tree": [] if summary is None else _summary(summary, caption),
            "Population size": self._population(),
            "Parameters": self._parameters(),
            "Topologies": self._topologies(),
            "Fit of the model": self._predictions(),
            "Model": [tag("pre", self.script)] if self.script else [],
        }
        num_chains, num_draws = self.posterior.shape
        draws = f"{num_draws:,} in " + (
            f"each of {num_chains} chains" if num_chains > 1 else "one chain"
        )
        known = {"Draws": draws, "Written by": f"numpyro-phylo {version('numpyro-phylo')}"}
        body = [self._verdict(), facts({**self.facts, **known})]
        for heading, section in sections.items():
            if parts := list(section):
                body += tag("h2", heading), *parts
        return page(self.title, body)

    def _verdict(self) -> Markup:
        verdict = self.verdict
        parts = [tag("p", tag("strong", verdict.headline))]
        if verdict.findings:
            parts.append(tag("ul", *(tag("li", finding) for finding in verdict.findings)))
        if verdict.advice:
            parts.append(tag("p", tag("strong", "What to do:"), " ".join(verdict.advice)))
        return tag("section", *parts, kind=f"verdict {'passed' if verdict else 'failed'}")

    def _population(self) -> Iterator[Markup]:
        if has_coalescent(self.posterior):
            draw = lambda made: plot_population_size(self.posterior, ax=made.gca())  # noqa: E731
            yield figure("The median and its 95% interval.", (9, 3), draw)

    def _parameters(self) -> Iterator[Markup]:
        found, targets = self.verdict.parameters, self.verdict.targets
        if found is None or not len(found):
            return
        slowest, caption = found["ess"].sort_values().index, "Intervals are the shortest with 95%."
        # A long vector's entries must not crowd out the rest.
        sites = slowest.str.partition("[").get_level_values(0)
        short = slowest[sites.map(sites.value_counts()) <= _LONGEST_VECTOR]
        is_shown = found.index.isin([*short[:_MOST_PARAMETERS], *slowest[:_NUM_TRACES]])
        if not is_shown.all():
            caption += f" These are {is_shown.sum()} of {len(found):,}, and include the slowest."
        found = found[is_shown]
        rows = [
            (
                name,
                *_rounded([x.mean, x.median, x.lower, x.upper], x.upper - x.lower),
                cell(f"{x.ess:,.0f}".replace("nan", ""), x.ess < targets.ess),
                cell(f"{x.r_hat:.3f}".replace("nan", ""), x.r_hat >= targets.r_hat),
            )
            for name, x in zip(found.index, found.itertuples(), strict=True)
        ]
        yield table(caption, ["Parameter", "Mean", "Median", "From", "To", "ESS", "R-hat"], rows)
        traces, names = scalar_traces(self.posterior), slowest[:_NUM_TRACES]

        def draw(made: Any) -> None:
            for name, ax in zip(names, made.subplots(1, len(names), squeeze=False)[0], strict=True):
                plot_trace(traces[name], name, ax)

        yield figure("The traces that mix most slowly, in a colour for each chain.", (9, 2.3), draw)

    def _topologies(self) -> Iterator[Markup]:
        if len(self.verdict.trees) != 1:
            return
        (checks,), posterior = self.verdict.trees.values(), self.posterior
        yield facts(_mixing(checks, posterior))
        if checks.num_topologies == 1:
            return
        space = "Trees placed by Robinson-Foulds distance. Chains that agree overlap."
        yield tag(
            "div",
            figure(space, (5, 3.6), lambda made: plot_tree_space(posterior, made.gca())),
            figure(
                "Chains that agree lie on the diagonal.",
                (5, 3.6),
                lambda made: plot_split_frequencies(posterior, made.gca()),
            ),
            kind="pair",
        )
        worst = np.argsort(-checks.deviations)[:_MOST_SPLITS]
        shares, errors = checks.splits.frequencies[checks.kept], checks.split_errors
        rows = [
            (
                _listed(checks.members(i)),
                *(f"{x:.3f}" for x in (shares[i], errors[i])),
                f"{checks.frequencies[:, i].min():.3f} to {checks.frequencies[:, i].max():.3f}",
            )
            for i in worst[checks.deviations[worst] > 0]
        ]
        if rows:
            header = "Taxa", "Probability", "Standard error", "Among chains"
            yield table("Where the chains differ most.", header, rows)

    def _predictions(self) -> Iterator[Markup]:
        if isinstance(self.predictions, str | None):
            yield from [tag("p", self.predictions)] if self.predictions else []
            return
        has_several_sites = len(self.predictions.index.levels[0]) > 1
        rows = [
            (
                ": ".join(x.Index) if has_several_sites else x.Index[1],
                *_rounded([x.observed, x.mean, x.lower, x.upper], x.upper - x.lower),
                cell(f"{x.p:.2f}", not _UNUSUAL < x.p < 1 - _UNUSUAL),
            )
            for x in self.predictions.itertuples()
        ]
        caption = (
            "The alignment beside simulations from the posterior. A p near 0 or 1 marks something "
            "that the model misses. It says nothing of convergence."
        )
        yield table(caption, ["Statistic", "Observed", "Simulated", "From", "To", "p"], rows)


def _summary(tree: Tree, caption: str) -> Iterator[Markup]:
    caption += " Numbers are posterior probabilities under 0.995."
    if isinstance(tree, TimeTree):
        caption += " Bars are 95% intervals of age."
        yield facts(_root_age(tree))
    elif not tree.has_root and tree.has_lengths:
        tree, caption = rooted(tree), f"{caption} It is unrooted, and drawn from its midpoint."
    yield figure(caption, tree_figure_size(len(tree.taxa)), lambda x: plot_tree(tree, x.gca()))


def _root_age(tree: TimeTree) -> dict[str, str]:
    key = "date" if tree.present else "height"
    values = tree.annotations[f"{key}_median"][-1], *tree.annotations[f"{key}_95%_HPD"][-1]
    texts = _rounded(list(values), values[2] - values[1])
    if tree.present and YEARS[0] < values[1] <= values[2] < min(values[1] + 2, YEARS[1]):
        texts = [str(calendar_date(value)) for value in values]
    return {f"The root's {key}": "{} (95%: {} to {})".format(*texts)}


def _mixing(checks: TreeDiagnostics, posterior: Posterior) -> dict[str, str]:
    credible = credible_set(posterior).probabilities
    return {
        "Tree ESS": f"{checks.ess:,.0f}, by Fréchet correlation",
        "R-hat on topology": f"{checks.r_hat:.3f}",
        "Standard deviation of split frequencies": (
            f"{checks.asdsf:.4f} on average (ASDSF), and at most {checks.max_sdsf:.3f}"
        ),
        "Largest standard error of a split": f"{checks.max_split_error:.3f}",
        "Topologies drawn": (
            f"{checks.num_topologies:,}, of which {len(credible):,} make up 95% of the draws. The "
            f"commonest has {credible[0]:.1%}."
        ),
    }


def _listed(names: list[str]) -> str:
    hidden = len(names) - _MOST_NAMES
    return "; ".join(names[:_MOST_NAMES]) + (f" and {hidden} more" if hidden > 0 else "")


def _rounded(values: list[float], width: float) -> list[str]:
    """To about a hundredth of their interval."""
    decimals = 2 - int(np.floor(np.log10(width))) if 0 < width < np.inf else 99
    return [f"{x:.3g}" if decimals > 6 else f"{x:.{max(decimals, 0)}f}" for x in values]
