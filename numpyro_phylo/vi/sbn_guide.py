"""The guide as users and `SVI` see it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, random
from numpyro.infer.autoguide import AutoNormal
from numpyro.primitives import mutable

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.mcmc.chains import count, taken
from numpyro_phylo.mcmc.moves import CustomMove
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.target.full import FullModel
from numpyro_phylo.target.model import Values
from numpyro_phylo.trees.tree import Tree
from numpyro_phylo.vi.family import Family
from numpyro_phylo.vi.proposal import GuideMove, Proposal
from numpyro_phylo.vi.search import (
    FEWEST_SAMPLES,
    Pilot,
    checked_samples,
    is_inside,
    one_chain,
    search,
)
from numpyro_phylo.vi.supports import estimated_dag, given_dags, updated_dag
from numpyro_phylo.vi.tree_guide import TreeGuide

#: The mutable site that counts steps, for annealing.
STEP = "_sbn_guide_step"


class SBNGuide(TreeGuide):
    """A guide for any model that `TreeNUTS` accepts. Train it with `VIMCO` or its relatives.

    Topologies come from a subsplit Bayesian network (Zhang and Matsen 2019). Its first call runs
    the sampler, and it starts from the frequencies and moments seen.

    :param model: a NumPyro model.
    :param dag: the topologies to choose among, as from `search_dag`, or a dict of those by site.
        By default the sampler runs until new chains stay inside what it has found.
    :param rest: the autoguide for the continuous sites besides trees, as a class or a function of a
        model. It sees them unconstrained and standardised.
    :param max_draws: the most draws that the search may take. By default it depends on their cost.
    :param samples: those of an `MCMC` run on the same model and data, to use in place of a search.
    :param init_tree: where the search starts, as for `TreeNUTS`. So is `init_strategy`.
    """

    no_density = (
        "This objective has no gradient for topologies, so it cannot train an SBNGuide. Use "
        "numpyro_phylo.VIMCO(), ReweightedWakeSleep(), LeaveOneOutELBO() or ForwardKL()."
    )

    def __init__(
        self,
        model: Callable[..., Any],
        dag: SubsplitDAG | dict[str, SubsplitDAG] | None = None,
        rest: Callable[..., Any] = AutoNormal,
        *,
        max_draws: int | None = None,
        samples: Values | None = None,
        init_tree: Tree | dict[str, Tree] | None = None,
        init_strategy: Callable[..., Any] | None = None,
    ) -> None:
        dags = dag.values() if isinstance(dag, dict) else [dag]
        if not all(isinstance(each, SubsplitDAG | None) for each in dags):
            raise TypeError(f"dag must be a SubsplitDAG, as from from_trees, found {dag!r}.")
        if max_draws is not None and max_draws < FEWEST_SAMPLES:
            raise ValueError(f"max_draws must be at least {FEWEST_SAMPLES}, found {max_draws}.")
        super().__init__(model, rest)
        self._dag, self._max_draws, self._samples = dag, max_draws, samples
        self._start: Values = {"init_tree": init_tree, "init_strategy": init_strategy}

    def __call__(self, *args: Any, **kwargs: Any) -> Values:
        mutable(STEP, jnp.zeros((), int))
        return super().__call__(*args, **kwargs)

    def _build(self, rng_key: Array, model: FullModel) -> Family:
        (search_key, family_key), (args, kwargs) = random.split(rng_key), self.arguments
        given = given_dags(model, self._dag)
        if self._samples is None:
            limits = self._max_draws, None in given.values()
            draws = search(search_key, TreeNUTS(self.model, **self._start), args, kwargs, *limits)
        else:
            draws = Pilot.of(checked_samples(model, self._samples))
        dags = {name: dag or estimated_dag(draws.seen[name]) for name, dag in given.items()}
        inside = taken(draws.seen, is_inside(dags, draws.seen))
        if count(inside) < FEWEST_SAMPLES // 5:
            raise InputError(
                f"Only {count(inside)} of {count(draws.seen)} draws from the posterior lie in the "
                "given DAG, so it misses nearly all that the data support. Leave dag out."
            )
        dags |= {name: updated_dag(dag, inside[name]) for name, dag in given.items() if dag}
        #: Draws from the posterior that played no part in the support.
        self.held_out = draws.held_out
        #: The share of those outside it.
        self.missing_mass = 1 - float(is_inside(dags, draws.held_out).mean())
        self._samples = None
        return Family(family_key, model, dags, inside, self._rest)

    def _some_values(self) -> Values:
        return self.held_out

    def dag(self, params: Values, name: str | None = None) -> SubsplitDAG:
        """The fitted distribution of a tree's topology. With several trees, give the site."""
        trees = self.family.trees
        name = next(iter(trees)) if name is None and len(trees) == 1 else name
        if name is None or name not in trees:
            raise ValueError(f"Name one of the tree sites {[*trees]}.")
        return trees[name].fitted(self.family.tree_params(params, name))

    def as_move(self, params: Values, repeats: int = 1) -> CustomMove:
        """A move for `TreeNUTS` that proposes whole trees from the guide. Use it beside others."""
        trace = self.model_at(params).trace_draw(self.held_out)
        return GuideMove(Proposal(self.family, params, trace), repeats)

    def posterior_draws(self, rng_key: Array, params: Values) -> Values:
        """Some that played no part in the support. The model's own parameters need new ones."""
        if not self.family.model_params:
            return self.held_out
        kernel = TreeNUTS(self.model_at(params).run, **self._start)
        return one_chain(rng_key, kernel, (), {}, count(self.held_out))
