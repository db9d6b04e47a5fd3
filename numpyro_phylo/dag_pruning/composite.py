"""One substitution process on all the trees of a DAG, with each site on a tree of its own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.dag_pruning import plain
from numpyro_phylo.dag_pruning.wiring import first_slot, wire
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.evolution.site_rates import SiteRates
from numpyro_phylo.evolution.substitution import SubstitutionModel
from numpyro_phylo.pruning.evolution import checked_categories, checked_transitions
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.subsplits.edges import SOURCE

# A probability that rounded to zero would leave nothing to condition on.
_LEAST_LOG_PROB = -300.0


class Composite(NamedTuple):
    dag: SubsplitDAG
    branch_lengths: Any  # (dag.num_edges,)
    substitution: SubstitutionModel
    site_rates: SiteRates

    def site_log_likelihoods(self, patterns: SitePatterns) -> Array:
        matrices = jnp.exp(self._log_probs())[:, None, None, None] * self._transitions()
        return _backend().site_log_likelihoods(matrices, self._inputs(patterns))

    def edge_log_likelihoods(self, patterns: SitePatterns) -> Array:
        """Conditional on the edge, so that those of different parents can be compared."""
        log_probs = jnp.maximum(self._log_probs(), _LEAST_LOG_PROB)
        matrices = jnp.exp(log_probs)[:, None, None, None] * self._transitions()
        joint = _backend().edge_log_likelihoods(matrices, self._inputs(patterns))
        conditional = joint - len(patterns.pattern_of_site) * self._log_reach(log_probs)
        return conditional[self.dag.support.edges.measured]

    def simulate(self, rng_key: Array, num_sites: int) -> Array:
        """States of shape (sites, taxa)."""
        edges, (category_key, root_key, edge_key) = self.dag.support.edges, random.split(rng_key, 3)
        weights = checked_categories(self.site_rates)[1]
        category = random.categorical(category_key, jnp.log(weights), shape=(num_sites,))
        at_root = random.categorical(root_key, jnp.log(self.substitution.freqs), shape=(num_sites,))

        def descend(carry: tuple[Array, Array], step: Any) -> tuple[Any, None]:
            """One uniform number picks among the edges from a side. An unreached node has -1."""
            (states, left), (key, parent, child, is_new_side, probability, matrices) = carry, step
            choice_key, state_key = random.split(key)
            left = jnp.where(is_new_side, random.uniform(choice_key, left.shape), left)
            is_taken = (states[parent] >= 0) & (left >= 0) & (left < probability)
            drawn = random.categorical(state_key, jnp.log(matrices[category, states[parent]]))
            drawn = jnp.where(is_taken, drawn.astype(states.dtype), states[child])
            return (states.at[child].set(drawn), left - probability), None

        states = jnp.full((self._num_nodes + 1, num_sites), -1, np.int16)
        is_new_side = np.append(np.diff(2 * edges.parent + edges.side) != 0, True)
        keys, probabilities = random.split(edge_key, len(is_new_side)), jnp.exp(self._log_probs())
        steps = keys, edges.parent, edges.child, is_new_side, probabilities, self._transitions()
        start = states.at[SOURCE].set(at_root.astype(states.dtype)), jnp.zeros(num_sites)
        states = lax.scan(descend, start, steps, reverse=True)[0][0][: len(self.dag.taxa)]
        return states.T.astype(np.min_scalar_type(self.substitution.num_states))

    @property
    def _num_nodes(self) -> int:
        return len(self.dag.taxa) + len(self.dag.support.tables.subsplits)

    def _log_probs(self) -> Array:
        return jnp.append(self.dag.log_probs, 0.0)[self.dag.support.edges.choice]

    def _transitions(self) -> Array:
        """For every edge. One from the source has the root's distribution on its diagonal."""
        edges, (rates, weights) = self.dag.support.edges, checked_categories(self.site_rates)
        lengths = jnp.where(self.branch_lengths < 0, jnp.nan, self.branch_lengths)
        lengths = jnp.zeros(len(edges.parent)).at[edges.measured].set(lengths)
        inner = checked_transitions(self.substitution, lengths[:, None] * rates)
        at_root = weights[:, None, None] * jnp.diag(self.substitution.freqs)
        return jnp.where((edges.parent == SOURCE)[:, None, None, None], at_root, inner)

    def _log_reach(self, log_probs: Array) -> Array:
        """The log probability that a tree has each edge."""

        def pass_down(of_nodes: Array, edge: Any) -> tuple[Array, Array]:
            parent, child, log_prob = edge
            reach = of_nodes[parent] + log_prob
            return of_nodes.at[child].set(jnp.logaddexp(of_nodes[child], reach)), reach

        edges, start = self.dag.support.edges, jnp.full(self._num_nodes + 1, -1e300)
        steps = edges.parent, edges.child, log_probs
        return lax.scan(pass_down, start.at[SOURCE].set(0.0), steps, reverse=True)[1]

    def _inputs(self, patterns: SitePatterns) -> plain.Inputs:
        wiring = wire(*self.dag.support.edges[:3], len(self.dag.taxa))
        slots = np.arange(first_slot(self._num_nodes), dtype=np.int32)
        return plain.Structure(wiring, slots), patterns


def _backend() -> Any:
    if jax.default_backend() != "cpu":
        return plain
    from numpyro_phylo.dag_pruning import composite_backend  # Loads Numba.

    return composite_backend
