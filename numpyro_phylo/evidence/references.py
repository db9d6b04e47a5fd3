"""Normalised distributions of a model's latent sites, and the paths from them to its posterior."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax, random
from jax.scipy.stats import norm
from numpyro import handlers
from numpyro.distributions import Gamma
from numpyro.infer import SVI
from numpyro.primitives import Messenger

from numpyro_phylo.distributions.coalescent import Coalescent
from numpyro_phylo.distributions.uniform_tree import UniformTree
from numpyro_phylo.evidence.blends import blend
from numpyro_phylo.populations.curves import PiecewiseLinear
from numpyro_phylo.target.full import FullModel, Unconstrained
from numpyro_phylo.target.model import Context, Heated, Values
from numpyro_phylo.target.sites import Site, Trace, log_joint, log_prob_of, unwrap, weight_of
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import trees_among
from numpyro_phylo.vi.family import unconstrained_draws
from numpyro_phylo.vi.objectives import LeaveOneOutELBO
from numpyro_phylo.vi.other_sites import fit_other_sites
from numpyro_phylo.vi.reweighting import trace_log_prob
from numpyro_phylo.vi.sbn_guide import SBNGuide

_FACTOR = "_stepping_stone"
_TRAINING_STEPS, _STEP_SIZE = 2000, 0.002
_MOST_KNOTS = 10


class Reference(Protocol):
    def draw(self, rng_key: Array, num_draws: int) -> Values: ...

    def log_prob(self, trace: Trace) -> Array: ...

    def path(self, power: Array, /, *args: Any, **kwargs: Any) -> None:
        """The model whose density is the user's to this power, times this one to the rest."""


class GuideReference:
    """A trained `SBNGuide`. All of its path is near the posterior, so moves may aim at that."""

    def __init__(self, rng_key: Array, model: Callable[..., Any], arguments: Any, draws: Values):
        self._model = model
        # The model's own parameters keep their first values, as they do in every sampler.
        frozen = handlers.block(model, lambda site: site["type"] == "param")
        self._guide = SBNGuide(frozen, samples=draws)
        svi = SVI(frozen, self._guide, numpyro.optim.Adam(_STEP_SIZE), LeaveOneOutELBO())
        args, kwargs = arguments
        self._params = svi.run(rng_key, _TRAINING_STEPS, *args, progress_bar=False, **kwargs).params

    def draw(self, rng_key: Array, num_draws: int) -> Values:
        family, model = self._guide.family, self._guide.model_at(self._params)

        def draw(rng_key: Array) -> Values:  # Those that the model rules out count too.
            draws = family.draw(rng_key, self._params, num_draws)
            return lax.map(partial(family.values, model), draws)

        return jax.jit(draw)(rng_key)

    def log_prob(self, trace: Trace) -> Array:
        return trace_log_prob(self._guide.family, self._params, trace)

    def path(self, power: Array, /, *args: Any, **kwargs: Any) -> None:
        trace = handlers.trace(self._model).get_trace(*args, **kwargs)
        log_ratio = self.log_prob(trace) - log_joint(trace)
        numpyro.factor(_FACTOR, (1 - power) * jnp.where(power < 1, log_ratio, 0.0))


class BroadReference:
    """Every topology is possible. Lengths, heights and other sites match the draws' moments.

    These are the working distributions of Fan et al. (2011) and Baele et al. (2016).
    """

    def __init__(self, model: Callable[..., Any], arguments: Any, draws: Values) -> None:
        self._model, self._target = model, FullModel(model, *arguments)
        trace, trees = self._target.trace_draw(draws), trees_among(draws)
        self._trees = {k: _fitted_prior(unwrap(trace[k]["fn"]), x) for k, x in trees.items()}
        points = unconstrained_draws(self._target, draws)
        self._whitening, self._discrete = fit_other_sites(trace, points, trees)

    def draw(self, rng_key: Array, num_draws: int) -> Values:
        def draw_one(rng_key: Array) -> Values:
            shapes = self._whitening.shapes
            keys = iter(random.split(rng_key, len(self._trees) + len(shapes) + len(self._discrete)))
            trees = {name: fn.sample(next(keys)) for name, fn in self._trees.items()}
            white = {name: random.normal(next(keys), shape) for name, shape in shapes.items()}
            discrete = {name: x.draw(next(keys), x.logits) for name, x in self._discrete.items()}
            context = Context(trees, {}, discrete, {})
            return self._target.constrain(self._whitening.colour(white), context, trees)

        return jax.jit(lambda keys: lax.map(draw_one, keys))(random.split(rng_key, num_draws))

    def log_prob(self, trace: Trace) -> Array:
        trees = sum(fn.log_prob(trace[name]["value"]) for name, fn in self._trees.items())
        # No chain passes the bounds of a prior, even if its own density ignores them.
        inside = jnp.array([_is_within_bounds(trace[name]) for name in self._trees]).all()
        return jnp.where(inside, trees + self._others_log_prob(trace), jnp.inf)

    def path(self, power: Array, /, *args: Any, **kwargs: Any) -> None:
        heated = Heated(self._model, Context({}, {}, {}, {}, power=power))
        trace = handlers.trace(_Blended(heated, self._trees, power)).get_trace(*args, **kwargs)
        priors = sum(log_prob_of(trace[name]) for name in self._others())
        numpyro.factor(_FACTOR, (1 - power) * (self._others_log_prob(trace) - priors))

    def _others(self) -> list[str]:
        return [*self._whitening.shapes, *self._discrete]

    def _others_log_prob(self, trace: Trace) -> Array:
        point = Unconstrained.of({name: trace[name] for name in self._others()})
        terms = [norm.logpdf(x).sum() for x in self._whitening.whiten(point.position).values()]
        terms += [x.log_prob(x.logits, point.discrete[k]) for k, x in self._discrete.items()]
        return sum(terms) - self._whitening.log_jacobian - sum(point.log_jacobians.values())


class _Blended(Messenger):
    def __init__(self, function: Callable[..., Any], references: Values, power: Array) -> None:
        super().__init__(function)
        self._references, self._power = references, power

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in self._references:
            powers = self._power * weight_of(site), 1 - self._power
            site["fn"] = blend(unwrap(site["fn"]), self._references[site["name"]], powers)
            site["scale"] = None


def _is_within_bounds(site: Site) -> Any:
    prior, tree = unwrap(site["fn"]), site["value"]
    if prior.is_rooted:
        return prior.highest is None or tree.root_height < prior.highest
    return prior.length_support(tree.branch_lengths).all()


def _fitted_prior(prior: Any, trees: Any) -> Any:
    if isinstance(trees, TimeTree):
        return Coalescent(prior.tips, _fitted_curve(trees.heights, len(trees.taxa)))
    mean, variance = trees.branch_lengths.mean(), trees.branch_lengths.var()
    shape = max(mean**2 / variance, 1.0)
    return UniformTree(trees.taxa, Gamma(shape, shape / mean))


def _fitted_curve(heights: np.ndarray, num_taxa: int) -> PiecewiseLinear:
    """In each stretch of time, the size is the time that pairs waited, for each coalescence."""
    num_knots, order = min(num_taxa - 1, _MOST_KNOTS), heights.argsort(axis=1)
    quantiles = np.quantile(heights[:, num_taxa:], np.linspace(0, 1, 2 * num_knots + 1))
    lineages = np.where(order < num_taxa, 1, -1).cumsum(axis=1)[:, :-1]
    heights, pairs = np.sort(heights), lineages * (lineages - 1) / 2
    waited = [(pairs * np.diff(np.minimum(heights, edge))).sum() for edge in quantiles[2::2]]
    events = len(heights) * (num_taxa - 1) / num_knots
    return PiecewiseLinear(quantiles[1::2], np.diff(waited, prepend=0) / events)
