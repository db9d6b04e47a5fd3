"""What all distributions over trees share."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa
from numpyro_phylo.trees.reshaping import unrooted
from numpyro_phylo.trees.tree import Tree


class _Trees(constraints.ParameterFreeConstraint):
    is_discrete = True
    event_dim = 2

    def __call__(self, tree: Tree) -> Array:
        return (tree.branch_lengths >= 0).all(axis=-1)


class LengthTerms(NamedTuple):
    """A log density of branch lengths, as a sum of functions of one length each."""

    tip: Any  # of each branch that ends in a taxon
    inner: Any  # of each other branch
    total: Any  # of the tree's total length


class AnyTreeDistribution(Distribution):
    """A distribution over binary trees, dated or not."""

    support = _Trees()
    pytree_aux_fields: tuple[str, ...] = ("taxa",)
    is_rooted = False

    def __init__(self, taxa: Iterable[str], *, validate_args: bool | None = None) -> None:
        self.taxa = checked_taxa(taxa, type(self).__name__)
        if len(self.taxa) < 2:
            raise InputError(f"A tree needs at least two taxa, found {list(self.taxa)}.")
        num_nodes = 2 * len(self.taxa) - 2 + self.is_rooted
        super().__init__((), (num_nodes, 2), validate_args=validate_args)

    @property
    def has_enumerate_support(self) -> bool:
        # NumPyro has no hook for explaining why its gradient-based algorithms reject a site. This
        # is the last thing that they ask before they do, and other callers must get an answer.
        if sys._getframe(1).f_code.co_name == "_transforms_from_trace":
            raise RuntimeError(
                "The model samples a tree, and this algorithm cannot change its topology. Use "
                "MCMC(numpyro_phylo.TreeNUTS(model), ...), or hold the topology fixed with "
                "numpyro.handlers.reparam(model, {site_name: numpyro_phylo.FixedTopology(tree)})."
            )
        return False


class TreeDistribution(AnyTreeDistribution):
    """A distribution over unrooted binary trees with branch lengths.

    A subclass defines `sample` and `log_prob`. The other methods make sampling faster, and the
    posterior is exact without them.
    """

    #: The constraint on each branch length.
    length_support = constraints.positive

    #: If moves may not connect its topologies, a proposal that does, as `CustomMove` takes.
    propose: Callable[[Array, Tree], tuple[Tree, Array]] | None = None

    def length_terms(self, lengths: Array) -> LengthTerms:
        """An approximation of `log_prob`, up to a constant, which guides the moves."""
        return LengthTerms(*[jnp.zeros_like(lengths)] * 3)

    def log_prob_given_topology(self, tree: Tree) -> Array:
        """The density of the lengths, up to a constant, which `FixedTopology` samples."""
        return self.log_prob(tree)

    def sample_lengths(self, key: Array, num_branches: int, sample_shape: tuple[int, ...]) -> Array:
        """Draw lengths for a fixed topology, whose first branches end in the taxa."""
        raise NotImplementedError

    def conform(self, tree: Tree) -> Tree:
        """The tree on this distribution's taxa, as it would have been drawn if it is binary."""
        if not isinstance(tree, Tree):
            raise TypeError(f"Expected a Tree, found {tree!r}.")
        tree = tree.with_taxa(self.taxa, type(self).__name__)
        if not self._is_binary(tree) and is_concrete(tree) and not tree.batch_shape:
            tree = unrooted(tree)
        if not self._is_binary(tree):
            raise InputError(
                f"{type(self).__name__} is a distribution over unrooted binary trees, but "
                f"{tree.source} has a polytomy or, in a batch, a root."
            )
        return tree

    def _is_binary(self, tree: Tree) -> bool:
        if tree.shape[-2:] != self.event_shape or not is_concrete(tree.parent):
            return tree.shape[-2:] == self.event_shape
        inner = np.arange(len(self.taxa), tree.num_nodes)
        expected = np.r_[-1, inner.repeat(2), tree.num_branches]
        return bool((np.sort(tree.parent, axis=-1) == expected).all())
