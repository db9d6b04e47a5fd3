"""Trees whose topologies come from a subsplit DAG."""

from jax import Array
from numpyro.distributions import Distribution

from numpyro_phylo.distributions.branch_lengths import BranchLengthPrior
from numpyro_phylo.distributions.separable_tree import SeparableTree
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.trees.tree import Tree


class SBN(SeparableTree):
    """A subsplit Bayesian network, or any clade distribution, with independent branch lengths.

    A topology outside the DAG has log probability -inf.

    :param dag: a `SubsplitDAG` of unrooted trees, by any estimator.
    :param branch_length: as for `UniformTree`.

    >>> from jax import random
    >>> from numpyro_phylo import parse_newick
    >>> dag = SubsplitDAG.from_trees(parse_newick("(a,b,(c,d));"))
    >>> bool(SBN(dag).sample(random.key(0)).has_clade(["c", "d"]))
    True
    """

    pytree_data_fields = ("dag",)

    def __init__(
        self,
        dag: SubsplitDAG,
        branch_length: Distribution | BranchLengthPrior | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(dag, SubsplitDAG):
            raise TypeError(f"SBN needs SubsplitDAG.from_trees(trees), found {dag!r}.")
        if dag.rooted:
            raise ValueError(
                "SBN is a distribution over unrooted trees, but this DAG is of rooted ones. Build "
                "it with rooted=False."
            )
        self.dag = dag
        super().__init__(dag.taxa, branch_length, validate_args=validate_args)

    def sample_topologies(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        return self.dag.sample(key, sample_shape).parent

    def topology_log_prob(self, tree: Tree) -> Array:
        return self.dag.log_prob(tree)

    def propose(self, key: Array, tree: Tree) -> tuple[Tree, Array]:  # type: ignore[override]
        """A fresh topology under the same lengths. The DAG's trees may lie far apart."""
        drawn = Tree(self.sample_topologies(key, ()), tree.branch_lengths, tree.taxa)
        return drawn, self.topology_log_prob(tree) - self.topology_log_prob(drawn)
