"""Posterior predictive checks: does the model make alignments like the one that was seen?"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array, random
from scipy.special import xlogy

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.diagnostics.node_statistics import LEVEL
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.distributions.phylo_ctmc import PhyloCTMC
from numpyro_phylo.target.sites import unwrap

Statistic = Callable[[Alignment], float]


def pattern_log_likelihood(alignment: Alignment) -> float:
    """That of the site patterns at their own frequencies (Bollback 2002)."""
    counts = _pattern_counts(alignment)
    return float(xlogy(counts, counts / counts.sum()).sum())


def states_at_a_site(alignment: Alignment) -> float:
    """The mean number of different states. Sites that each favour a few states lower it."""
    return float(np.average(_state_counts(alignment), weights=_pattern_counts(alignment)))


def constant_sites(alignment: Alignment) -> float:
    return float(np.average(_state_counts(alignment) < 2, weights=_pattern_counts(alignment)))


def composition_chi_squared(alignment: Alignment) -> float:
    """How much the taxa differ in their frequencies of states (Foster 2004)."""
    codes, counts = alignment.patterns.codes, _pattern_counts(alignment)
    seen = np.stack([(codes == x) @ counts for x in range(alignment.alphabet.num_states)])
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / max(seen.sum(), 1)
    return float((np.square(seen - expected)[expected > 0] / expected[expected > 0]).sum())


def _pattern_counts(alignment: Alignment) -> np.ndarray:
    return np.bincount(alignment.patterns.pattern_of_site)


def _state_counts(alignment: Alignment) -> Any:
    codes = alignment.patterns.codes
    return sum((codes == state).any(axis=0) for state in range(alignment.alphabet.num_states))


STATISTICS: dict[str, Statistic] = {
    "pattern log likelihood": pattern_log_likelihood,
    "states at a site": states_at_a_site,
    "share of constant sites": constant_sites,
    "composition χ²": composition_chi_squared,
}


def predictive_checks(
    rng_key: Array,
    draws: Draws,
    statistics: Mapping[str, Statistic] | None = None,
    num_draws: int = 200,
) -> Any:
    """A pandas table that sets each observed alignment beside those simulated from the posterior.

    Its column "p" is the share of simulations with a higher value, with ties counted as half. Near
    0 or 1, the model misses something. Cells that are missing or ambiguous are hidden in both.

    :param draws: a run. For one from a file, use `Posterior.of(path).with_model(model, *args)`.
    :param statistics: functions of an `Alignment`, by name, in place of the usual four.
    """
    import pandas as pd

    posterior, statistics = Posterior.of(draws), statistics or STATISTICS
    if (model := posterior.model) is None:
        raise ValueError("These draws have no model. Use Posterior.of(...).with_model(model, ...).")
    if num_draws < 1:
        raise ValueError(f"num_draws must be at least 1, found {num_draws}.")
    samples, size = posterior.pooled(), int(np.prod(posterior.shape))
    observed = {
        name: _Observed(site)
        for name, site in model.trace_draw(samples).items()
        if site.get("is_observed") and isinstance(site["value"], Alignment)
    }
    if not observed:
        raise ValueError("The model observes no Alignment, so there is nothing to check.")

    @jax.jit
    def simulate(index: Array, values: dict[str, Any]) -> dict[str, Array]:
        trace = model.trace(values)
        keys = random.split(random.fold_in(rng_key, index), len(observed))
        return {x: trace[x]["fn"].sample(key) for x, key in zip(observed, keys, strict=True)}

    def measure(codes: Mapping[str, Any]) -> list[float]:
        alignments = (observed[name].like(codes[name]) for name in observed)
        return [statistic(each) for each in alignments for statistic in statistics.values()]

    rows = enumerate(np.linspace(0, size - 1, num_draws).astype(int))
    found = np.array([measure(simulate(i, jax.tree.map(_at(row), samples))) for i, row in rows])
    seen = np.array(measure({name: each.codes for name, each in observed.items()}))
    lower, upper = np.quantile(found, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    columns = {"observed": seen, "mean": found.mean(axis=0), "lower": lower, "upper": upper}
    index = pd.MultiIndex.from_product([observed, statistics], names=["site", "statistic"])
    return pd.DataFrame(columns | {"p": (1 + np.sign(found - seen).mean(axis=0)) / 2}, index)


def _at(row: int) -> Callable[[Any], Any]:
    return lambda array: array[row]


class _Observed:
    def __init__(self, site: dict[str, Any]) -> None:
        fn = unwrap(site["fn"])
        (fn, *_) = getattr(fn, "component_distributions", [fn])
        taxa = fn.evolution.tree.taxa if isinstance(fn, PhyloCTMC) else site["value"].taxa
        self._alignment = site["value"].select_taxa(taxa)  # Simulations are in the tree's order.
        self.codes = np.asarray(self._alignment)

    def like(self, codes: Any) -> Alignment:
        """The first of any batch of simulations, with the gaps that the data have."""
        alphabet, codes = self._alignment.alphabet, np.reshape(codes, (-1, *self.codes.shape))[0]
        is_known = self.codes < alphabet.num_states
        return Alignment(
            self._alignment.taxa, np.where(is_known, codes, alphabet.num_states), alphabet
        )
