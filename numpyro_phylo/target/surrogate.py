"""The surrogate target: what compiled moves know of the posterior of one tree.

It is the tree's prior, as a table, times every `PhyloCTMC` site on the tree. Whatever else the
model does is made exact afterwards, by accepting or rejecting a whole block of moves.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, random

from numpyro_phylo.compiled.arrays import bin_sums, namespace
from numpyro_phylo.data.patterns import SitePatterns, constant_patterns
from numpyro_phylo.distributions.phylo_ctmc import PhyloCTMC
from numpyro_phylo.evolution.substitution import RateMatrix
from numpyro_phylo.pruning.evolution import Evolution, log_variable
from numpyro_phylo.pruning.likelihood import Backend
from numpyro_phylo.target.sites import Site, Trace, alignments_of, weight_of
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree


class Partition(NamedTuple):
    """Weighted site patterns under one process."""

    evolution: Evolution
    patterns: SitePatterns
    weights: Any  # (patterns,)
    variable_only: bool = False
    is_heavy: bool = False  # Whether a weight may be far above the number of sites.
    branch_rates: Any = None  # On a dated tree, relative to the clock rate, if they may differ.
    backend: Backend | None = None

    @property
    def expected_changes(self) -> Any:
        """How many substitutions a branch of unit length has, over all sites."""
        return self.weights.sum() * self.evolution.clock_rate[0]

    @property
    def pruning_cost(self) -> int:
        """About how many multiplications its likelihood takes."""
        num_categories = len(self.evolution.categories()[0])
        return self.patterns.codes.size * num_categories * self.evolution.substitution.num_states**2


def find_partitions(trace: Trace, name: str) -> list[Partition]:
    """The data that the model observes on the tree of this site."""
    tree, partitions = trace[name]["value"], []
    alignments = ((site, *each) for site in trace.values() for each in alignments_of(site))
    for site, fn, share in alignments:
        if fn.evolution.tree.parent is not tree.parent:
            continue
        if fn.evolution.clock_rate.shape[-1] > 1 and not isinstance(tree, TimeTree):
            raise ValueError(
                f"Site {site['name']!r} has a clock_rate for each branch, but the branches of "
                f"{name!r} change with its topology. Use one rate, or FixedTopology."
            )
        parts = fn.parts(site["value"])
        for (evolution, patterns), weights in zip(parts, _weights(site, fn, share), strict=True):
            rates = None
            if isinstance(tree, TimeTree):
                evolution, rates = _on_dated_tree(evolution, tree, fn.evolution.tree)
            elif fn.evolution.tree.branch_lengths is not tree.branch_lengths:
                stretch = evolution.tree.total_length / tree.total_length
                evolution = evolution._replace(clock_rate=evolution.clock_rate * stretch)
            evolution = evolution._replace(tree=tree)
            by_pattern = bin_sums(patterns.pattern_of_site, weights, patterns.codes.shape[1])
            partition = Partition(evolution, patterns, by_pattern, fn.variable_only)
            partitions.append(partition._replace(branch_rates=rates, backend=fn.engine.backend))
            if fn.constant_counts is not None:
                partitions.append(_constant_sites(evolution, fn.constant_counts * weights.mean()))
    return partitions


def _on_dated_tree(evolution: Evolution, tree: TimeTree, given: Tree) -> tuple[Evolution, Any]:
    """Moves need one clock rate and a reversible matrix, so they see the mean of opposite flows."""
    substitution, rates = evolution.substitution, evolution.clock_rate
    if isinstance(substitution, RateMatrix):
        freqs = jnp.maximum(substitution.freqs, 1e-6)
        flow = freqs[:, None] * substitution.rate_matrix()
        substitution = RateMatrix(
            (flow + flow.T) / (2 * freqs[:, None]), freqs / freqs.sum(), False
        )
    if getattr(given, "heights", None) is not tree.heights:
        rates = rates * evolution.tree.branch_lengths / tree.branch_lengths
    mean = rates.mean(keepdims=True)
    relative = jnp.maximum(jnp.nan_to_num(rates / mean), 1e-6) if len(rates) > 1 else None
    return evolution._replace(substitution=substitution, clock_rate=mean), relative


def shared_branch_rates(partitions: list[Partition], tree: TimeTree) -> Any:
    """Those of the partition with the most patterns."""
    largest = max(partitions, key=lambda partition: len(partition.weights), default=None)
    rates = largest and largest.branch_rates
    return np.ones(tree.num_branches) if rates is None else rates


def _weights(site: Site, fn: PhyloCTMC, share: Any) -> Any:
    """Shape (parts, sites). Where a plate or a mask repeats a site, its weights add up."""
    weight, observed = weight_of(site) * share, np.shape(site["value"])[:-1]
    own = np.broadcast_shapes(fn.batch_shape, observed)
    full = np.broadcast_shapes(own, site["fn"].shape()[:-1], np.shape(weight))
    padded = (1,) * (len(full) - len(own)) + own
    repeats = tuple(axis for axis, size in enumerate(padded) if size != full[axis])
    weights = namespace(weight).broadcast_to(weight, full)
    return weights.sum(axis=repeats).reshape(-1, own[-1])


def _constant_sites(evolution: Evolution, counts: Any) -> Partition:
    patterns = constant_patterns(len(evolution.tree.taxa), len(counts))
    return Partition(evolution, patterns, counts, is_heavy=True)


class UnseenSites(NamedTuple):
    """The constant sites that came before the variable ones were found, as an auxiliary variable.

    Given their counts, the moves see an ordinary alignment, with no conditioning. The counts are
    negative multinomial: their probability is ∝ P(variable)^seen Π P(constant state)^count.
    """

    num_seen: Any
    partition: Partition

    @classmethod
    def draw(cls, rng_key: Array, seen: Partition, tree: Tree) -> UnseenSites:
        time_key, count_key = random.split(rng_key)
        log_constant = seen.evolution._replace(tree=tree).log_constant()
        num_seen = seen.weights.sum()
        time = jnp.where(num_seen > 0, random.gamma(time_key, jnp.maximum(num_seen, 1e-300)), 0.0)
        counts = _poisson(count_key, time * jnp.exp(log_constant - log_variable(log_constant)))
        return cls(num_seen, _constant_sites(seen.evolution, counts))

    def log_prob(self, tree: Tree) -> Array:
        log_constant = self.partition.evolution._replace(tree=tree).log_constant()
        counts = self.partition.weights
        unseen = counts @ jnp.where(counts > 0, log_constant, 0.0)
        return self.num_seen * log_variable(log_constant) + unseen


def _poisson(rng_key: Array, mean: Array) -> Array:
    """JAX's own Poisson sampler works in 32 bits, which is not exact for large means."""
    arrival_key, count_key = random.split(rng_key)
    many = jnp.ceil(mean + 20 * jnp.sqrt(mean) + 100)
    # Arrivals before a given, certainly later one are uniform in time.
    return random.binomial(count_key, many, mean / random.gamma(arrival_key, many + 1))
