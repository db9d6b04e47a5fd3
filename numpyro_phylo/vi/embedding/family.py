"""An embedding guide as pure functions of its parameters."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm
from numpyro.distributions import biject_to

from numpyro_phylo.mcmc.first_trees import within_bounds
from numpyro_phylo.target.full import FullCoordinates
from numpyro_phylo.target.model import Context, Model, Values, has_bounds
from numpyro_phylo.target.sites import Site, is_latent, is_latent_discrete, latent_values, unwrap
from numpyro_phylo.trees.joining import ANY_ORDER
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import oldest_tips
from numpyro_phylo.trees.tree import Tree
from numpyro_phylo.vi.embedding.embedding import Decoded, Embedding, Settings
from numpyro_phylo.vi.embedding.start import Start
from numpyro_phylo.vi.family import SLACK, param_name
from numpyro_phylo.vi.other_sites import Categories, Declared, Rest, Whitening, declared_params
from numpyro_phylo.vi.tree_guide import is_allowed, until_allowed

# The other sites' unconstrained values move in this unit, and first spread over a share of it.
_UNIT, _FIRST_SPREAD = 0.5, 0.1
# All of the Jacobian of log lengths would keep a branch from passing through zero.
_SHARE_OF_JACOBIAN = 0.3


class Draw(NamedTuple):
    noise: Values  # For each tree's points.
    blurs: Values  # For each tree, under the bound: the noise and log scales of its coordinates.
    discrete: Values
    discrete_log_prob: Array
    others: Values  # Unconstrained.
    others_log_prob: Array


class _AsDecoded(NamedTuple):
    """A tree's coordinates are its times. They may be blurred, which gives them a density."""

    site: Site

    def tree(self, times: Array, parent: Array, blur: Any) -> tuple[Tree, Array]:
        prior = unwrap(self.site["fn"])
        if prior.is_rooted:
            tree: Tree = TimeTree(parent, times, prior.taxa, prior.tips.present)
        else:
            tree = Tree(parent, times, prior.taxa)
        tree, coordinates = within_bounds(self.site, tree), FullCoordinates(prior)
        if blur is None:
            return tree, _log_spans(tree)
        (noise, log_scales), centre = blur, coordinates.of(tree)[0]
        tree, log_jacobian = coordinates.tree(centre + jnp.exp(log_scales) * noise, parent)
        return tree, log_jacobian + (log_scales - norm.logpdf(noise)).sum()


def _log_spans(tree: Tree) -> Array:
    """The Jacobian of log lengths, or of log ages of clades, whose mode is nearer to the mean."""
    if not isinstance(tree, TimeTree):
        return _SHARE_OF_JACOBIAN * jnp.log(tree.branch_lengths).sum()
    floors = oldest_tips(tree.parent, tree.heights[: len(tree.taxa)])
    return jnp.log((tree.heights - floors)[len(tree.taxa) :]).sum()


class _DecodedModel(Model):
    @staticmethod
    def coordinates_of(site: Site, position: Values, context: Context) -> Any:
        return _AsDecoded(site)


class EmbeddingFamily:
    def __init__(
        self,
        rng_key: Array,
        start: Start,
        settings: Settings,
        make_rest: Callable[..., Any],
        is_blurred: bool,
    ) -> None:
        trace, self.is_blurred = start.trace, is_blurred
        self.first_values = jax.device_get(latent_values(trace))
        self.trees = {
            name: Embedding(self.first_values[name], per_length, settings)
            for name, per_length in start.per_length.items()
        }
        self.discrete = {
            name: Categories(site, np.asarray(site["value"])[None][:0])
            for name, site in trace.items()
            if is_latent_discrete(site)
        }
        centres = {
            name: np.asarray(jax.jit(biject_to(site["fn"].support).inv.__call__)(site["value"]))
            for name, site in trace.items()
            if is_latent(site) and name not in [*self.trees, *self.discrete]
        }
        pairs = {name: np.stack([x - _UNIT, x + _UNIT]) for name, x in centres.items()}
        self.whitening = Whitening(pairs, ())
        self.rest = Rest(rng_key, self.whitening, make_rest, _FIRST_SPREAD)
        self.slack = SLACK if any(map(has_bounds, trace.values())) and not is_blurred else None

        own: Values = {name: tree.params for name, tree in self.trees.items()}
        for name in own if is_blurred else ():
            size = len(FullCoordinates(unwrap(trace[name]["fn"])).nodes())
            own[name] = own[name] | {"log_blurs": np.full(size, -1.0)}
        self.tables = [*map(param_name, own)]
        own |= {name: each.logits for name, each in self.discrete.items()}
        self.model_params = declared_params(trace)
        self.params = {param_name(name): Declared(jax.device_put(x)) for name, x in own.items()}
        self.params |= self.model_params | self.rest.params

    def draw(self, rng_key: Array, params: Values) -> Draw:
        from numpyro_phylo.vi.embedding.noise import keys_and_normals  # Loads Numba.

        scales = {k: params[param_name(k)]["log_blurs"] for k in self.trees if self.is_blurred}
        shapes = [tree.cloud.noise_shape for tree in self.trees.values()]
        shapes += [x.shape for x in scales.values()]
        ends = np.cumsum([*map(math.prod, shapes)])
        keys, flat = keys_and_normals(rng_key, 1 + len(self.discrete), ends[-1])
        normals = map(jnp.reshape, jnp.split(flat, ends[:-1]), shapes, strict=True)
        noise = {name: next(normals) for name in self.trees}
        blurs = {name: (next(normals), x) for name, x in scales.items()}
        discrete, log_prob = {}, jnp.zeros(())
        for i, (name, each) in enumerate(self.discrete.items()):
            discrete[name] = each.draw(keys[i], params[param_name(name)])
            log_prob += each.log_prob(params[param_name(name)], discrete[name])
        white, others_log_prob = self.rest.draw(keys[-1], params)
        others_log_prob -= self.whitening.log_jacobian
        return Draw(noise, blurs, discrete, log_prob, self.whitening.colour(white), others_log_prob)

    def decode(self, params: Values, draw: Draw, slots: Values | None = None) -> dict[str, Decoded]:
        return {
            k: tree.decode(params[param_name(k)], draw.noise[k], slots[k] if slots else ANY_ORDER)
            for k, tree in self.trees.items()
        }

    def log_weight(self, model: Model, draw: Draw, trees: dict[str, Decoded]) -> Array:
        """What the objective averages. It lacks the entropy of topologies."""
        model, (position, context) = _DecodedModel(model.run, (), {}), self._point(draw, trees)
        potential = model.potential if self.slack is None else model.cushioned
        total = -potential(position, context) - draw.others_log_prob
        total -= lax.stop_gradient(draw.discrete_log_prob)
        return total if self.is_blurred else total + sum(tree.entropy for tree in trees.values())

    def values(self, model: Model, params: Values, draw: Draw) -> Values:
        point = self._point(draw, self.decode(params, draw))
        return _DecodedModel(model.run, (), {}).constrain(*point)

    def sample(self, rng_key: Array, params: Values, model: Model, size: int) -> Values:
        from numpyro_phylo.vi.embedding.noise import keys_and_normals

        def checked(key: Array) -> tuple[Values, Array]:
            values = self.values(model, params, self.draw(key, params))
            return values, is_allowed(model, values)

        return until_allowed(lambda i: lax.map(checked, keys_and_normals(rng_key, size, 0, i)[0]))

    def _point(self, draw: Draw, trees: dict[str, Decoded]) -> tuple[Values, Context]:
        parents = {name: tree.parent for name, tree in trees.items()}
        position = draw.others | {name: tree.times for name, tree in trees.items()}
        return position, Context(parents, {}, draw.discrete, draw.blurs, slack=self.slack)
