"""The composite distribution of an alignment over all the trees of a subsplit DAG."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.dag_pruning.composite import Composite
from numpyro_phylo.dag_pruning.inputs import check_dag, checked_rates
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.distributions.observed_sites import AlignmentColumn, checked_shape
from numpyro_phylo.distributions.phylo_ctmc import NOT_REVERSIBLE
from numpyro_phylo.evolution.parameters import nonnegative
from numpyro_phylo.evolution.site_rates import SiteRates
from numpyro_phylo.evolution.substitution import SubstitutionModel
from numpyro_phylo.pruning.observed import patterns_of
from numpyro_phylo.subsplits.dag import SubsplitDAG


class CompositeCTMC(Distribution):
    """Sites that each draw a tree of their own from a DAG, and evolve along it.

    `log_prob` is that of generalized pruning (Jun et al. 2023): for each site, the log of
    Σ P(tree) P(site | tree) over the DAG's trees. If the sites truly share one tree, the sum over
    them is a composite likelihood. It is not the marginal likelihood, and what is inferred with it
    is not the posterior. Its shapes and values are those of an unbatched `PhyloCTMC`.

    :param dag: a `SubsplitDAG`. Use `with_logits` to let its probabilities vary.
    :param branch_lengths: one for each of ``dag.edges()``, or one for all.
    :param substitution: such as `HKY`. One that is not reversible needs a rooted DAG.
    :param num_sites: the length of the alignment.
    :param site_rates: such as `GammaRates`.
    """

    support = AlignmentColumn()
    pytree_data_fields = ("composite",)

    def __init__(
        self,
        dag: SubsplitDAG,
        branch_lengths: ArrayLike,
        substitution: SubstitutionModel,
        num_sites: int,
        site_rates: SiteRates | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        require_x64()
        check_dag(dag)
        site_rates = checked_rates(substitution, site_rates)
        if operator.index(num_sites) < 1:
            raise ValueError(f"num_sites must be at least 1, found {num_sites}.")
        lengths = nonnegative("branch_lengths", branch_lengths)
        if lengths.shape not in ((), (dag.num_edges,)):
            raise ValueError(
                f"The DAG has {dag.num_edges} edges, but branch_lengths has shape {lengths.shape}."
            )
        if not dag.rooted and is_concrete(ok := substitution.is_reversible()) and not ok:
            raise ValueError(NOT_REVERSIBLE)
        self.composite = Composite(dag, lengths, substitution, site_rates)
        super().__init__((num_sites,), (len(dag.taxa),), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        length = math.prod(sample_shape) * self.batch_shape[0]
        return _simulate(self.composite, key, length).reshape(self.shape(sample_shape))

    def log_prob(self, value: Any) -> Array:
        shape = checked_shape(value, self.shape())
        if len(shape) > 2:
            return lax.map(self.log_prob, jnp.asarray(value))
        patterns = self._patterns(value)
        values = _site_log_likelihoods(self.composite, patterns)
        return self._if_defined(jnp.where(_has_known_codes(patterns, value), values, -jnp.inf))

    def edge_log_likelihoods(self, value: Any) -> Array:
        """For each of ``dag.edges()``, the sum of `log_prob` given that every tree has the edge.

        No choice counts as less probable than exp(-300), so that each can be conditioned on.
        """
        if len(checked_shape(value, self.shape())) > 2:
            raise ValueError("Edges are scored for one alignment at a time. Use vmap for a batch.")
        patterns = self._patterns(value)
        values = _edge_log_likelihoods(self.composite, patterns)
        is_possible = jnp.all(_has_known_codes(patterns, value))
        return self._if_defined(jnp.where(is_possible, values, -jnp.inf))

    def _patterns(self, value: Any) -> SitePatterns:
        dag, _, substitution, _ = self.composite
        return patterns_of(value, dag.taxa, "the DAG", substitution.num_states).trimmed()

    def _if_defined(self, values: Array) -> Array:
        """Whether a traced matrix is reversible is known only as it runs."""
        dag, _, substitution, _ = self.composite
        return values if dag.rooted else jnp.where(substitution.is_reversible(), values, np.nan)


def _has_known_codes(patterns: SitePatterns, value: Any) -> Any:
    return is_concrete(value) or (patterns.codes == value.T).all(axis=0)


_site_log_likelihoods = jax.jit(Composite.site_log_likelihoods)
_edge_log_likelihoods = jax.jit(Composite.edge_log_likelihoods)
_simulate = jax.jit(Composite.simulate, static_argnums=2)
