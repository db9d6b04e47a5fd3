"""Distributions of the sites that are not trees, centred and scaled by draws from the posterior."""

import inspect
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, nn, random
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import Delta, Normal, constraints
from numpyro.infer import autoguide, init_to_feasible
from numpyro.infer.util import log_density

from numpyro_phylo.target.full import Unconstrained
from numpyro_phylo.target.model import Values
from numpyro_phylo.target.sites import Site, Trace, is_latent, unwrap

_MOST_CORRELATED = 64


class Declared(NamedTuple):
    """A parameter, as `numpyro.param` takes it."""

    value: Any
    constraint: Any = constraints.real


def declared_params(trace: Trace) -> dict[str, Declared]:
    return {
        name: Declared(site["value"], site["kwargs"].get("constraint", constraints.real))
        for name, site in trace.items()
        if site["type"] == "param"
    }


class Whitening:
    """A linear map from standard normal values to unconstrained ones with the draws' moments.

    The smallest sites are *global*, and are correlated. The others are only scaled.

    :param node_counts: an axis of such a length may run over the nodes of a dated tree. Their
        numbers mean nothing from one run to the next, so it gets one mean and one scale.
    """

    def __init__(self, draws: Values, node_counts: Collection[int]) -> None:
        self.shapes = {name: x.shape[1:] for name, x in sorted(draws.items())}
        self._global: list[str] = []
        self._means, self._scales, size = {}, {}, 0
        for name in sorted(self.shapes, key=lambda name: draws[name][0].size):
            x = draws[name]
            axes = 0, *(axis for axis in range(1, x.ndim) if x.shape[axis] in node_counts)
            self._means[name] = x.mean(axes, keepdims=True)[0]
            self._scales[name] = np.maximum(x.std(axes, keepdims=True)[0], 1e-8)
            if len(axes) == 1 and size + x[0].size <= min(_MOST_CORRELATED, len(x) // 10):
                self._global, size = [*self._global, name], size + x[0].size
        by_site = self._scaled(draws)
        columns = [by_site[k].reshape(len(draws[k]), -1) for k in self._global]
        scaled = np.hstack(columns) if columns else np.zeros((0, 0))
        self._root = np.linalg.cholesky((scaled.T @ scaled + np.eye(size)) / (len(scaled) + 1))
        self._inverse = np.linalg.inv(self._root)
        self.log_jacobian = np.log(self._root.diagonal()).sum() + sum(
            np.log(np.broadcast_to(self._scales[k], shape)).sum()
            for k, shape in self.shapes.items()
        )

    def colour(self, white: Values) -> Values:
        scaled = self._mixed(self._root, white)
        return {name: self._means[name] + self._scales[name] * x for name, x in scaled.items()}

    def whiten(self, position: Values) -> Values:
        return self._mixed(self._inverse, self._scaled(position))

    def global_vector(self, values: Values) -> Array:
        return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(values[k]) for k in self._global)])

    def standard_model(self) -> None:
        for name, shape in self.shapes.items():
            numpyro.sample(name, Normal().expand(shape).to_event())

    def _scaled(self, position: Values) -> Values:
        return {k: (position[k] - self._means[k]) / self._scales[k] for k in self.shapes}

    def _mixed(self, matrix: np.ndarray, values: Values) -> Values:
        vector, values = (matrix * self.global_vector(values)).sum(axis=1), dict(values)
        for name in self._global:
            size = math.prod(self.shapes[name])
            values[name], vector = vector[:size].reshape(self.shapes[name]), vector[size:]
        return values


class Rest:
    """An autoguide over the white values. Its supports never depend on a tree, as a site's may."""

    def __init__(
        self, rng_key: Array, whitening: Whitening, make: Callable[..., Any], spread: float = 1.0
    ) -> None:
        self._names, self._guide = list(whitening.shapes), whitening.standard_model
        if self._names:
            wishes = {"init_loc_fn": init_to_feasible, "init_scale": spread}
            known = inspect.signature(make).parameters.keys() - getattr(make, "keywords", {})
            self._guide = make(self._guide, **{k: x for k, x in wishes.items() if k in known})
        with numpyro.validation_enabled(False):  # Each check would be compiled on its own.
            trace = handlers.trace(handlers.seed(self._guide, rng_key)).get_trace()
        self.params, self.has_density = declared_params(trace), has_density(self._guide, trace)

    def draw(self, rng_key: Array, params: Values) -> tuple[Values, Array]:
        log_prob, trace = log_density(handlers.seed(self._guide, rng_key), (), {}, params)
        return {name: trace[name]["value"] for name in self._names}, jnp.asarray(log_prob)

    @property
    def can_score(self) -> bool:
        """Whether its density is known at points that it has not drawn."""
        one_way = autoguide.AutoBNAFNormal, autoguide.AutoDAIS, autoguide.AutoGuideList
        return not isinstance(self._guide, one_way) and self.has_density

    def log_prob(self, params: Values, white: Values) -> Array:
        if not self.can_score:
            raise ValueError(
                f"This needs the density of {type(self._guide).__name__} at given points, which "
                "it cannot compute. Use AutoNormal, AutoMultivariateNormal or AutoIAFNormal."
            )
        if isinstance(self._guide, autoguide.AutoContinuous):
            places = ravel_pytree(self._guide._unpack_latent(np.arange(self._guide.latent_dim)))[0]
            white = {f"_{self._guide.prefix}_latent": ravel_pytree(white)[0][places.argsort()]}
        with handlers.block():  # It may be called inside a model.
            return log_density(self._guide, (), {}, params | white)[0]


def has_density(guide: Any, trace: Trace) -> bool:
    """Whether a guide draws its sites, and does not just put some at a point."""
    at_points = autoguide.AutoDelta, autoguide.AutoLaplaceApproximation
    if any(isinstance(part, at_points) for part in getattr(guide, "_guides", [guide])):
        return False
    # Other guides use a Delta to pass on a function of an auxiliary draw.
    sites = [*filter(is_latent, trace.values())]
    has_auxiliary = any(site["infer"].get("is_auxiliary") for site in sites)
    return has_auxiliary or not any(isinstance(unwrap(site["fn"]), Delta) for site in sites)


class Categories:
    """Independent distributions over the values of each element of a discrete site."""

    def __init__(self, site: Site, draws: np.ndarray) -> None:
        self._values = np.asarray(site["fn"].enumerate_support(False), draws.dtype).ravel()
        self.logits = np.log((draws[..., None] == self._values).sum(axis=0) + 0.5)

    def draw(self, rng_key: Array, logits: Array) -> Array:
        return jnp.asarray(self._values)[random.categorical(rng_key, logits)]

    def log_prob(self, logits: Array, value: Array) -> Array:
        return (nn.log_softmax(logits) * (value[..., None] == self._values)).sum()


def fit_other_sites(
    trace: Trace, draws: Unconstrained, left_out: Collection[str]
) -> tuple[Whitening, dict[str, Categories]]:
    """For the continuous sites that are not left out, and for each discrete one."""
    priors = [unwrap(trace[name]["fn"]) for name in draws.parents]
    node_counts = {p.event_shape[0] - root for p in priors if p.is_rooted for root in (0, 1)}
    others = {name: x for name, x in draws.position.items() if name not in left_out}
    discrete = {name: Categories(trace[name], x) for name, x in draws.discrete.items()}
    return Whitening(others, node_counts), discrete
