"""The DAG of each tree in a guide: the one given, or one estimated from draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.infer import init_to_feasible

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import match_taxa
from numpyro_phylo.mcmc.first_trees import any_tree
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.sites import Site, is_latent, is_latent_tree, latent_values, unwrap
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_EM_ALPHA, _NODES_FOR_EM = 0.01, 3e7
# In each context, a given DAG's own probabilities are worth so many draws.
_PRIOR_DRAWS = 10.0


def given_dags(model: Model, dag: Any) -> Values:
    """For each tree site, its DAG or None."""

    def choose(site: Site) -> Any:
        if is_latent_tree(site):
            priors[site["name"]] = unwrap(site["fn"])
            return any_tree(site)
        return init_to_feasible(site) if is_latent(site) else None

    priors: Values = {}
    jax.eval_shape(lambda: latent_values(model.trace_with(random.key(0), choose)))
    given = dag if isinstance(dag, dict) else dict.fromkeys(priors, dag)
    if unknown := sorted(given.keys() - priors):
        raise InputError(f"dag names the sites {unknown}, but the trees are {[*priors]}.")
    for name, prior in priors.items():
        if own := given.get(name):
            match_taxa(prior.taxa, f"site {name!r}", own.taxa, "the DAG")
            if own.rooted != prior.is_rooted:
                raise InputError(f"Site {name!r} needs a DAG with rooted={prior.is_rooted}.")
    return {name: given.get(name) for name in priors}


def estimated_dag(trees: Tree) -> SubsplitDAG:
    size = len(np.unique(trees.parent, axis=0)) * trees.num_nodes
    steps, rooted = min(int(_NODES_FOR_EM / size), 200), isinstance(trees, TimeTree)
    return SubsplitDAG.from_trees(
        trees, estimator="em", rooted=rooted, alpha=_EM_ALPHA, max_iterations=steps
    )


def updated_dag(dag: SubsplitDAG, trees: Tree) -> SubsplitDAG:
    """With probabilities that follow these of its trees, since training seldom finds a rare one."""

    @jax.jit
    def updated(log_probs: Array, trees: Tree) -> Array:
        counts = jax.grad(lambda x: SubsplitDAG(dag.support, x).log_prob(trees).sum())(log_probs)
        logits = jnp.logaddexp(jnp.log(counts), np.log(_PRIOR_DRAWS) + log_probs)
        return dag.with_logits(logits).log_probs

    return SubsplitDAG(dag.support, np.asarray(updated(dag.log_probs, trees)))
