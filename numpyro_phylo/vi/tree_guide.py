"""What `SVI` and users see of a guide that draws all of a model's sites at once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array, lax
from numpyro import handlers
from numpyro.infer.autoguide import AutoGuide, AutoNormal

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.mcmc.chains import taken
from numpyro_phylo.target.full import FullModel
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.sites import alignments_of, log_joint
from numpyro_phylo.trees.time_tree import summaries
from numpyro_phylo.trees.tree import trees_among
from numpyro_phylo.vi.statements import Drawn, read_tables

_MOST_ATTEMPTS = 1000


class TreeGuide:
    """Its first call builds a *family*, which has its parameters and draws as pure functions."""

    #: Why a stock objective cannot train it.
    no_density: str

    def __init__(self, model: Callable[..., Any], rest: Callable[..., Any]) -> None:
        if isinstance(rest, AutoGuide) or not callable(rest):
            raise TypeError(f"rest must be a class such as AutoNormal, found {rest!r}.")
        self.model, self._rest = model, rest
        self._family: Any = None

    def _build(self, rng_key: Array, model: FullModel) -> Any:
        raise NotImplementedError

    def _some_values(self) -> Values:
        """A batch of values of the latent sites."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Values:
        if self._family is None:
            rng_key = numpyro.prng_key()
            with handlers.block():
                self.set_up(rng_key, *args, **kwargs)
        elif numpyro.get_mask() is not False:  # Predictive masks it, and may withhold the data.
            with handlers.block():
                self.check_arguments(args, kwargs)
        params = {}
        for name, (value, constraint) in self.family.params.items():
            read = read_tables if name in self.family.tables else numpyro.param
            params[name] = read(name, value, constraint=constraint)
        rng_key = numpyro.prng_key()
        with handlers.block():
            values = self._one_draw(rng_key, params)
        return {k: numpyro.sample(k, Drawn(x, self.no_density)) for k, x in values.items()}

    def _one_draw(self, rng_key: Array, params: Values) -> Values:
        model = self.model_at(params)
        return taken(jax.jit(lambda key: self.family.sample(key, params, model, 1))(rng_key), 0)

    def set_up(self, rng_key: Array, *args: Any, **kwargs: Any) -> None:
        """Find the first parameters. `SVI.init` does this."""
        require_x64()
        if rng_key is None or not is_concrete(rng_key, args, kwargs):
            raise ValueError(
                f"{type(self).__name__} studies the data when it is first called, so that call "
                "must be seeded and outside jit, vmap and Predictive. Call svi.init or svi.run "
                "first."
            )
        self.arguments = args, kwargs
        self._family = self._build(rng_key, FullModel(self.model, args, kwargs))
        self._rest = AutoNormal  # A lambda could not be pickled.

    @property
    def family(self) -> Any:
        if self._family is None:
            raise ValueError(f"This {type(self).__name__} has not been fitted. Call svi.run first.")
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

        def sample(rng_key: Array, params: Values) -> Values:
            size = math.prod(sample_shape)
            values = self.family.sample(rng_key, params, self.model_at(params), size)
            return self._completed(values, params, (args, kwargs), sample_shape)

        return jax.jit(sample)(rng_key, params)

    def _completed(self, values: Values, params: Values, arguments: Any, shape: Any) -> Values:
        values = lax.map(partial(with_derived_sites, self.model_at(params, *arguments)), values)
        return jax.tree.map(lambda x: x.reshape((*shape, *x.shape[1:])), values)

    def model_at(self, params: Values, args: Any = (), kwargs: Any = None) -> FullModel:
        """The model with its own parameters, and by default the arguments of the first call."""
        learnt = {name: params[name] for name in self.family.model_params}
        arguments = (args, kwargs) if args or kwargs else self.arguments
        return FullModel(handlers.substitute(self.model, learnt), *arguments)

    def check_model(self, model: Any, args: Any, kwargs: Values) -> None:
        if model != self.model:
            raise ValueError(f"SVI and its {type(self).__name__} must be given the same model.")
        self.check_arguments(args, kwargs)

    def check_arguments(self, args: Any, kwargs: Any) -> None:
        """Other objects will do, if they give the model the same density."""
        is_same = _identity((args, kwargs)) == _identity(self.arguments)
        if is_same or not (args or kwargs) or not is_concrete(args, kwargs):
            return
        models = [Model(self.model, *each) for each in ((args, kwargs), self.arguments)]
        with jax.ensure_compile_time_eval():
            densities = [float(log_joint(x.trace_draw(self._some_values()))) for x in models]
        if not math.isclose(*densities, rel_tol=1e-12):
            raise ValueError(
                f"This {type(self).__name__} was set up for other data. Make a new one for these."
            )


def _identity(arguments: Any) -> tuple[Any, list[int]]:
    """An alignment has no leaves, and is part of the structure."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, [*map(id, leaves)]


def with_derived_sites(model: Model, values: Values) -> Values:
    values = values | model.deterministic_sites(values)
    return summaries(trees_among(values)) | values


def is_allowed(model: Model, values: Values) -> Array:
    """Whether the priors, calibrations and factors all admit these values."""
    cheap = {k: site for k, site in model.trace(values).items() if not any(alignments_of(site))}
    return jnp.isfinite(log_joint(cheap))


def until_allowed(attempt: Callable[[Array], tuple[Values, Array]]) -> Values:
    """``attempt(number)`` gives draws, and whether each is allowed. The others are drawn again."""
    compiled = jax.jit(attempt)

    def fill_in(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        number, old = carry
        keep = jax.vmap(jnp.where)
        return number + 1, jax.tree.map(partial(keep, old[1]), old, compiled(number))

    def has_gaps(carry: tuple[Array, Any]) -> Array:
        return (carry[0] < _MOST_ATTEMPTS) & ~carry[1][1].all()

    zero = jnp.zeros((), int)
    nothing = jax.tree.map(jnp.zeros_like, compiled.eval_shape(zero))
    values, are_allowed = lax.while_loop(has_gaps, fill_in, (zero, nothing))[1]
    refuse = partial(jax.debug.callback, _refuse_gaps, is_whole := are_allowed.all())
    lax.cond(is_whole, lambda: None, refuse)
    return values


def _refuse_gaps(is_whole: Any) -> None:
    if not is_whole:
        raise RuntimeError(
            f"The model ruled out {_MOST_ATTEMPTS:,} of the guide's draws in a row. Check that the "
            "fit's losses are finite, or use TreeNUTS."
        )
