"""Trees whose branch lengths are independent of their topology."""

from collections.abc import Iterable
from typing import Any

from jax import Array, random
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Exponential

from numpyro_phylo.distributions.branch_lengths import BranchLengthPrior, IndependentLengths
from numpyro_phylo.distributions.tree_distribution import LengthTerms, TreeDistribution
from numpyro_phylo.trees.tree import Tree


class SeparableTree(TreeDistribution):
    """A distribution over topologies, which a subclass defines, times one over branch lengths."""

    pytree_data_fields = ("lengths",)

    def __init__(
        self,
        taxa: Iterable[str],
        branch_length: Distribution | BranchLengthPrior | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(branch_length, BranchLengthPrior):
            branch_length = IndependentLengths(branch_length or Exponential(10.0))
        self.lengths = branch_length
        super().__init__(taxa, validate_args=validate_args)

    def sample_topologies(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        """Parent arrays in canonical numbering."""
        raise NotImplementedError

    def topology_log_prob(self, tree: Tree) -> ArrayLike:
        """The log probability of the topology of a binary tree on this distribution's taxa."""
        raise NotImplementedError

    @property
    def length_support(self) -> Any:
        return self.lengths.support

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Tree:
        topology_key, length_key = random.split(key)
        parent = self.sample_topologies(topology_key, sample_shape)
        lengths = self.sample_lengths(length_key, parent.shape[-1] - 1, sample_shape)
        return Tree(parent, lengths, self.taxa)

    def sample_lengths(self, key: Array, num_branches: int, sample_shape: tuple[int, ...]) -> Array:
        return self.lengths.sample(key, len(self.taxa), num_branches, sample_shape)

    def log_prob(self, value: Tree) -> Array:
        tree = self.conform(value)
        return self.log_prob_given_topology(tree) + self.topology_log_prob(tree)

    def log_prob_given_topology(self, tree: Tree) -> Array:
        return self.lengths.log_prob(tree.branch_lengths, len(self.taxa))

    def length_terms(self, lengths: Array) -> LengthTerms:
        return self.lengths.terms(lengths, len(self.taxa))
