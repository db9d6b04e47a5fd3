"""One substitution process on one tree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.compiled.arrays import as_floats, namespace
from numpyro_phylo.data.patterns import SitePatterns, constant_patterns
from numpyro_phylo.evolution.site_rates import SiteRates
from numpyro_phylo.evolution.substitution import SubstitutionModel
from numpyro_phylo.pruning.likelihood import Backend, Engine, site_log_likelihoods
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.trees.traversal import postorder
from numpyro_phylo.trees.tree import Tree

# A smaller chance of variation is lost in the rounding error of the chance of none.
_LEAST_VARIABLE = 1e-12


class Evolution(NamedTuple):
    tree: Tree
    substitution: SubstitutionModel
    site_rates: SiteRates
    clock_rate: Any  # (1,) or (branches,)

    def categories(self) -> tuple[Any, Any]:
        return checked_categories(self.site_rates)

    def process(self) -> tuple[Process, Any]:
        """The process on each branch, and the parent array that it goes with."""
        parent, lengths = self.tree.parent, self.tree.branch_lengths * self.clock_rate
        xp = namespace(lengths)
        lengths = xp.where(lengths < 0, np.nan, lengths)
        if self.tree.num_nodes == 2:  # The back ends need an inner node for a root.
            parent, lengths = np.array([2, 2, -1], np.int32), xp.append(lengths, 0.0)
        rates, weights = self.categories()
        transition = checked_transitions(self.substitution, lengths[:, None] * rates)
        return Process(transition, self.substitution.freqs, weights), parent

    def log_likelihoods(self, patterns: SitePatterns, engine: Engine | None = None) -> Array:
        return site_log_likelihoods(*self.process(), patterns, engine or Engine())

    def log_constant(self, backend: Backend | None = None) -> Array:
        """For each state, the log probability that every taxon has it at a site."""
        patterns = constant_patterns(len(self.tree.taxa), self.substitution.num_states)
        return self.log_likelihoods(patterns, Engine(backend))

    def simulate(self, rng_key: Array, num_sites: int, variable_only: bool = False) -> Array:
        """States of shape (sites, taxa)."""
        arguments = rng_key, *self.process(), num_sites, len(self.tree.taxa)
        if not variable_only:
            return _simulate(*arguments)
        return _simulate_variable(*arguments, _variable(self.log_constant()) > _LEAST_VARIABLE)


def checked_categories(site_rates: SiteRates) -> tuple[Any, Any]:
    """The rates and weights, checked since compiled code trusts their shapes."""
    rates, weights = map(as_floats, site_rates.categories())
    if rates.ndim != 1 or rates.shape != weights.shape or not len(rates):
        raise ValueError(
            f"{type(site_rates).__name__}.categories() must give one rate and one weight "
            f"for each category, but their shapes are {rates.shape} and {weights.shape}."
        )
    return rates, weights


def checked_transitions(substitution: SubstitutionModel, times: Any) -> Any:
    """Shape (branches, categories, states, states)."""
    transition = substitution.transition_matrices(times)
    if transition.shape[2:] != substitution.freqs.shape * 2:
        raise ValueError(
            f"{type(substitution).__name__} has freqs of shape "
            f"{substitution.freqs.shape} but matrices of shape {transition.shape[2:]}."
        )
    return transition


def _variable(log_constant: Array) -> Array:
    return -jnp.expm1(jax.nn.logsumexp(log_constant, axis=-1))


def log_variable(log_constant: Array) -> Array:
    """The log probability that a site is not constant, kept from zero so that it can divide."""
    return jnp.log(jnp.maximum(_variable(log_constant), _LEAST_VARIABLE))


@jax.jit(static_argnums=(3, 4))
def _simulate(key: Array, process: Process, parent: Array, num_sites: int, num_taxa: int) -> Array:
    """If the process is undefined, as with a negative rate, all sites are missing data."""
    missing = _missing_code(process)

    def draw(key: Array, probabilities: Array) -> Array:
        thresholds = probabilities.cumsum(axis=-1)[..., :-1]
        return (thresholds < random.uniform(key, (num_sites, 1))).sum(axis=1)

    category_key, root_key, branch_key = random.split(key, 3)
    category = draw(category_key, process.category_weights)

    def descend(states: Array, node: Array) -> tuple[Array, None]:
        rows = process.transition[node][category, states[parent[node]]]
        drawn = draw(random.fold_in(branch_key, node), rows)
        return states.at[node].set(drawn.astype(states.dtype)), None

    states = jnp.tile(draw(root_key, process.freqs).astype(missing.dtype), (len(parent), 1))
    states = lax.scan(descend, states, postorder(parent), reverse=True)[0][:num_taxa].T
    return jnp.where(jnp.isnan(sum(part.sum() for part in process)), missing, states)


def _missing_code(process: Process) -> np.ndarray:
    return np.array(len(process.freqs), np.min_scalar_type(len(process.freqs)))


@jax.jit(static_argnums=(3, 4))
def _simulate_variable(
    key: Array, process: Process, parent: Array, num_sites: int, num_taxa: int, can_vary: Array
) -> Array:
    """Keep simulating until enough sites vary. If none can, all are missing data."""

    def add_more(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, kept, num_kept = carry
        key, round_key = random.split(key)
        sites = _simulate(round_key, process, parent, num_sites, num_taxa)
        varies = (sites != sites[:, :1]).any(axis=1)
        rows = jnp.where(varies, num_kept + varies.cumsum() - 1, num_sites)
        return key, kept.at[rows].set(sites, mode="drop"), num_kept + varies.sum()

    start = key, jnp.full((num_sites, num_taxa), _missing_code(process)), jnp.array(0)
    return lax.while_loop(lambda carry: can_vary & (carry[2] < num_sites), add_more, start)[1]
