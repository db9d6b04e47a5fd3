"""A fitted guide as an independence proposal."""

import jax.numpy as jnp
from jax import Array, random

from numpyro_phylo.mcmc.chains import taken
from numpyro_phylo.mcmc.moves import CustomMove
from numpyro_phylo.target.full import FullCoordinates
from numpyro_phylo.target.model import Values
from numpyro_phylo.target.sites import Trace, unwrap
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree
from numpyro_phylo.vi.family import Family


class GuideMove(CustomMove):
    reaches_all = False  # It cannot leave the DAG.
    name = "guide"


class Proposal:
    """A move does not see the other sites. It takes them as typical, and bounds from `trace`."""

    def __init__(self, family: Family, params: Values, trace: Trace) -> None:
        self._trees = family.trees
        self._params = {name: family.tree_params(params, name) for name in family.trees}
        self._coordinates = {k: FullCoordinates(unwrap(trace[k]["fn"])) for k in family.trees}

    def __call__(self, rng_key: Array, tree: Tree) -> tuple[Tree, Array]:
        kinds = {(x.taxa, x.dag.rooted): name for name, x in reversed(self._trees.items())}
        if (name := kinds.get((tree.taxa, isinstance(tree, TimeTree)))) is None:
            raise ValueError(f"The guide was fitted to no tree with the taxa of {tree!r}.")
        factor, params, coordinates = self._trees[name], self._params[name], self._coordinates[name]
        typical = jnp.zeros_like(params[name]["drive"])

        def log_prob(tree: Tree) -> Array:
            of_topology, places = taken(factor.locate(params, tree.parent[None]), 0)
            field, (x, log_jacobian) = factor.fields(params, places)[name], coordinates.of(tree)
            return of_topology + field.log_prob(x, typical) - log_jacobian

        topology_key, noise_key = random.split(rng_key)
        parent, _, places = taken(factor.draw(topology_key, params, 1), 0)
        noise = random.normal(noise_key, factor.nodes[name].shape)
        new = coordinates.tree(factor.fields(params, places)[name].draw(noise, typical), parent)[0]
        return new, log_prob(tree) - log_prob(new)
