"""The kernel: moves on each tree, a Gibbs sweep on discrete sites, and NUTS on all else."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, random
from numpyro.infer import NUTS
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import identity, is_prng_key

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.mcmc import start as starts
from numpyro_phylo.mcmc.coupling import coupled_step, start_coupling
from numpyro_phylo.mcmc.moves import Move, MoveSet
from numpyro_phylo.mcmc.replica import ReplicaKernel
from numpyro_phylo.mcmc.state import TreeNUTSState
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.trees.time_tree import summaries
from numpyro_phylo.trees.tree import Tree, trees_among

# `MCMC.print_summary` averages every site that is a key of `state.z`, and a tree has no average.
_PRIVATE = "_tree:"


class TreeNUTS(MCMCKernel):
    """An exact sampler for models with trees, for use with `numpyro.infer.MCMC`.

    Each iteration moves every tree, draws the discrete sites, and takes a NUTS step on all
    continuous values. Where those are only branch lengths, most iterations leave NUTS out. Samples
    hold each tree site, and its total length under the site's name plus "_length".

    :param model: a NumPyro model.
    :param moves: by default ``[Walker(), Regraft(), Jump()]``.
    :param num_moves: steps of the walker's tour in an iteration, all accepted or rejected as one
        block. By default warm-up sets the steps and the length of the blocks.
    :param init_tree: where every chain starts, or a dict from site names to trees. Any rooting,
        polytomies and zero lengths are allowed. By default, a random parsimony tree for each chain.
    :param num_temperatures: above one, each chain is coupled to heated copies of itself.
    :param nuts_kwargs: as for `numpyro.infer.NUTS`. Mass matrices cover the sites other than trees.
        Warm-up learns a dense one its own way, unless `dense_mass` or a matrix is given.
    """

    sample_field = "z"
    default_fields = ("z", "diverging")
    #: By site, trees from an earlier posterior.
    _lessons: Mapping[str, Tree] = MappingProxyType({})

    def __init__(
        self,
        model: Callable[..., Any],
        moves: Sequence[Move] | None = None,
        num_moves: int | None = None,
        init_tree: Tree | dict[str, Tree] | None = None,
        *,
        num_temperatures: int = 1,
        **nuts_kwargs: Any,
    ) -> None:
        self.model = model
        self.moves = MoveSet(moves, may_hold=isinstance(init_tree, Tree) and init_tree.has_root)
        if not (isinstance(num_temperatures, int) and num_temperatures >= 1):
            raise ValueError(f"num_temperatures must be at least 1, found {num_temperatures}.")
        if num_moves is not None and num_moves < 1:
            raise ValueError(f"num_moves must be at least 1, found {num_moves}.")
        if not isinstance(init_tree, Tree | dict | None):
            raise TypeError(f"init_tree must be a Tree, as from read_tree, found {init_tree!r}.")
        self._num_moves, self._num_temperatures = num_moves, num_temperatures
        self._init_tree = init_tree
        settings = inspect.signature(NUTS).bind(model, **nuts_kwargs)
        settings.apply_defaults()
        self._settings = settings.arguments
        for name in "dense_mass", "max_tree_depth":  # None leaves it to `NUTSStep`.
            self._settings[name] = nuts_kwargs.get(name)
        self._strategy = nuts_kwargs.get("init_strategy")
        self._is_gibbs_block = False
        self._num_warmup = 0
        self._sample_fn: Any = None  # MCMC calls `init` before resuming only if this is None.
        self._last_init: tuple[Any, ...] = ()

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Values | None = None,
        model_args: tuple[Any, ...] = (),
        model_kwargs: Values | None = None,
    ) -> TreeNUTSState:
        require_x64()
        self._num_warmup, self._sample_fn = num_warmup, self._sample_one
        # Chains that run one after another share one compilation.
        leaves, structure = jax.tree.flatten((model_args, model_kwargs))
        signature = num_warmup, structure, [*map(id, leaves)]
        model = Model(self.model, model_args, model_kwargs)
        if not self._last_init or signature != self._last_init[0]:
            # Holding the leaves keeps their ids from being reused.
            self._last_init = signature, jax.jit(partial(self._init_one, model)), leaves
        initialise = self._last_init[1]
        if not is_concrete(leaves):
            self._last_init = ()

        def init_chain(rng_key: Array, init_params: Values) -> TreeNUTSState:
            state, start = initialise(rng_key, init_params)
            starts.refuse_bad_start(model, start)
            return state

        if is_prng_key(rng_key):
            return init_chain(rng_key, init_params or {})
        states = [
            init_chain(key, jax.tree.map(lambda x, i=i: x[i], init_params or {}))
            for i, key in enumerate(rng_key)
        ]
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)

    def _init_one(
        self, model: Model, rng_key: Array, init_params: Values
    ) -> tuple[TreeNUTSState, starts.Start]:
        wishes = self._wishes(random.fold_in(rng_key, 3), init_params)
        rng_key, start_key, nuts_key = random.split(rng_key, 3)
        start = starts.find_start(start_key, model, wishes)
        others = start.values.keys() - start.point.context.parents.keys()
        if misplaced := wishes.unconstrained.keys() - others:
            raise ValueError(
                f"init_params has {misplaced}, which are not latent sites or are trees. "
                "Pass trees to TreeNUTS as init_tree."
            )
        replica, coupling = self._kernel(model).init(nuts_key, start), None
        if self._num_temperatures > 1:
            replica, coupling = start_coupling(replica, self._num_temperatures)
        return TreeNUTSState(self._to_z(start.values), replica, coupling, rng_key), start

    def _wishes(self, rng_key: Array, init_params: Values) -> starts.Wishes:
        # Gibbs passes its own draws from the prior, which are constrained.
        given = ({}, init_params) if self._is_gibbs_block else (init_params, {})
        return starts.Wishes(self._strategy, self._init_tree, *given)

    def sample(
        self, state: TreeNUTSState, model_args: tuple[Any, ...], model_kwargs: Values | None
    ) -> TreeNUTSState:
        step = partial(self._sample_one, Model(self.model, model_args, model_kwargs))
        return step(state) if is_prng_key(state.rng_key) else jax.vmap(step)(state)

    def _sample_one(self, model: Model, state: TreeNUTSState) -> TreeNUTSState:
        rng_key, key = random.split(state.rng_key)
        if state.coupling is None:
            replica, coupling = self._kernel(model).step(key, state.replica), None
        else:
            replica, coupling = coupled_step(
                key, self._kernel(model), state.replica, state.coupling
            )
        z = self._to_z(model.constrain(replica.hmc.z, replica.context))
        return TreeNUTSState(z, replica, coupling, rng_key)

    def _kernel(self, model: Model) -> ReplicaKernel:
        options = self.moves, self._num_moves, self._settings, self._num_warmup
        return ReplicaKernel(model, *options, self._lessons)

    def _to_z(self, values: Values) -> Values:
        if self._is_gibbs_block:
            return values
        trees = trees_among(values)
        return summaries(trees) | {
            _PRIVATE * (name in trees) + name: values[name] for name in values
        }

    def postprocess_fn(
        self, model_args: tuple[Any, ...], model_kwargs: Values | None
    ) -> Callable[[Values], Values]:
        model = Model(self.model, model_args, model_kwargs)

        @jax.jit
        def postprocess(z: Values) -> Values:
            values = {name.removeprefix(_PRIVATE): value for name, value in z.items()}
            return values | model.deterministic_sites(values)

        return postprocess

    def get_diagnostics_str(self, state: TreeNUTSState) -> str:
        return (
            f"{state.num_steps} steps of size {state.adapt_state.step_size:.2e}. "
            f"acc. prob={state.mean_accept_prob:.2f}"
        )

    # What `numpyro.infer.Gibbs` asks of a block.

    def wrap_model(self, wrapper: Callable[..., Any]) -> TreeNUTS:
        if self._num_temperatures > 1:
            raise ValueError(
                "A block of Gibbs cannot have several temperatures: the other blocks would see "
                "only the cold chain, and the posterior would be wrong."
            )
        kernel = copy.copy(self)
        kernel.model, kernel._is_gibbs_block = wrapper(self.model), True
        return kernel

    def get_constrain_fn(
        self, model_args: tuple[Any, ...], model_kwargs: Values | None
    ) -> Callable[[Values], Values]:
        return identity

    def refresh(
        self, state: TreeNUTSState, model_args: tuple[Any, ...], model_kwargs: Values | None
    ) -> TreeNUTSState:
        """Bring coordinates, energy and gradient up to date after other sites have changed."""
        model = Model(self.model, model_args, model_kwargs)

        @jax.jit
        def refreshed(state: TreeNUTSState) -> TreeNUTSState:
            values = {name.removeprefix(_PRIVATE): value for name, value in state.z.items()}
            position, context = model.unconstrain(model.trace(values), state.context)
            hmc = self._kernel(model).nuts.refreshed(state.hmc._replace(z=position), context)
            return state._replace(replica=state.replica._replace(hmc=hmc, context=context))

        return refreshed(state)

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave compiled functions behind."""
        return vars(self) | {"_sample_fn": None, "_last_init": ()}
