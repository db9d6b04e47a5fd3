"""The guide as users and `SVI` see it."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array, lax, random
from numpyro import handlers
from numpyro.infer.autoguide import AutoNormal
from numpyro.primitives import mutable

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.mcmc.chains import count, taken
from numpyro_phylo.mcmc.moves import CustomMove
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.target.full import FullModel
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.sites import log_joint
from numpyro_phylo.trees.time_tree import summaries
from numpyro_phylo.trees.tree import Tree, trees_among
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
from numpyro_phylo.vi.statements import Drawn, read_tables
from numpyro_phylo.vi.supports import estimated_dag, given_dags, updated_dag

#: The mutable site that counts steps, for annealing.
STEP = "_sbn_guide_step"


class SBNGuide:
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
        if isinstance(rest, numpyro.infer.autoguide.AutoGuide) or not callable(rest):
            raise TypeError(f"rest must be a class such as AutoNormal, found {rest!r}.")
        if max_draws is not None and max_draws < FEWEST_SAMPLES:
            raise ValueError(f"max_draws must be at least {FEWEST_SAMPLES}, found {max_draws}.")
        self.model, self._dag, self._rest = model, dag, rest
        self._max_draws, self._samples = max_draws, samples
        self._start: Values = {"init_tree": init_tree, "init_strategy": init_strategy}
        self._family: Family | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Values:
        if self._family is None:
            rng_key = numpyro.prng_key()
            with handlers.block():
                self.set_up(rng_key, *args, **kwargs)
        elif numpyro.get_mask() is not False:  # Predictive masks it, and may withhold the data.
            with handlers.block():
                self.check_arguments(args, kwargs)
        mutable(STEP, jnp.zeros((), int))
        params = {}
        for name, (value, constraint) in self.family.params.items():
            read = read_tables if name in self.family.tables else numpyro.param
            params[name] = read(name, value, constraint=constraint)
        rng_key, model = numpyro.prng_key(), self.model_at(params)
        with handlers.block():
            values = jax.jit(lambda key: self.family.sample(key, params, model, 1))(rng_key)
        return {name: numpyro.sample(name, Drawn(x)) for name, x in taken(values, 0).items()}

    def set_up(self, rng_key: Array, *args: Any, **kwargs: Any) -> None:
        """Find the support and the first parameters. `SVI.init` does this."""
        require_x64()
        if rng_key is None or not is_concrete(rng_key, args, kwargs):
            raise ValueError(
                "SBNGuide runs a search when it is first called, so that call must be seeded and "
                "outside jit, vmap and Predictive. Call svi.init or svi.run first."
            )
        search_key, family_key = random.split(rng_key)
        model, self.arguments = FullModel(self.model, args, kwargs), (args, kwargs)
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
        self._family = Family(family_key, model, dags, inside, self._rest)
        #: Draws from the posterior that played no part in the support.
        self.held_out = draws.held_out
        #: The share of those outside it.
        self.missing_mass = 1 - float(is_inside(dags, draws.held_out).mean())
        self._samples, self._rest = None, AutoNormal  # A lambda could not be pickled.

    @property
    def family(self) -> Family:
        if self._family is None:
            raise ValueError("This SBNGuide has not been fitted. Call svi.run first.")
        return self._family

    def sample_posterior(
        self,
        rng_key: Array,
        params: Values,
        *args: Any,
        sample_shape: tuple[int, ...] = (),
        **kwargs: Any,
    ) -> Values:
        """Draws of the latent and deterministic sites, with each tree's length, as `MCMC` gives.

        Arguments for the model change only its deterministic sites.
        """
        model, size = self.model_at(params, args, kwargs), math.prod(sample_shape)

        @jax.jit
        def sample(rng_key: Array, params: Values) -> Values:
            values = self.family.sample(rng_key, params, self.model_at(params), size)
            values = lax.map(lambda each: with_derived_sites(model, each), values)
            return jax.tree.map(lambda x: x.reshape(*sample_shape, *x.shape[1:]), values)

        return sample(rng_key, params)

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

    def model_at(self, params: Values, args: Any = (), kwargs: Any = None) -> FullModel:
        """The model with its own parameters, and by default the arguments of the first call."""
        learnt = {name: params[name] for name in self.family.model_params}
        arguments = (args, kwargs) if args or kwargs else self.arguments
        return FullModel(handlers.substitute(self.model, learnt), *arguments)

    def check_arguments(self, args: Any, kwargs: Any) -> None:
        """Other objects will do, if they give the model the same density."""
        is_same = _identity((args, kwargs)) == _identity(self.arguments)
        if is_same or not (args or kwargs) or not is_concrete(args, kwargs):
            return
        models = [Model(self.model, *each) for each in ((args, kwargs), self.arguments)]
        with jax.ensure_compile_time_eval():
            densities = [float(log_joint(model.trace_draw(self.held_out))) for model in models]
        if not math.isclose(*densities, rel_tol=1e-12):
            raise ValueError("This SBNGuide was set up for other data. Make a new one for these.")

    def posterior_draws(self, rng_key: Array, params: Values) -> Values:
        """Some that played no part in the support. The model's own parameters need new ones."""
        if not self.family.model_params:
            return self.held_out
        kernel = TreeNUTS(self.model_at(params).run, **self._start)
        return one_chain(rng_key, kernel, (), {}, count(self.held_out))


def _identity(arguments: Any) -> tuple[Any, list[int]]:
    """An alignment has no leaves, and is part of the structure."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, [*map(id, leaves)]


def with_derived_sites(model: Model, values: Values) -> Values:
    values = values | model.deterministic_sites(values)
    return summaries(trees_among(values)) | values
