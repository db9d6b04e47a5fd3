"""The variational family: a distribution of all a model's latent sites, as pure functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.distributions.clocks import BY_BRANCH
from numpyro_phylo.mcmc.chains import count, taken
from numpyro_phylo.subsplits.dag import SubsplitDAG
from numpyro_phylo.target.full import FullCoordinates, FullModel, Unconstrained
from numpyro_phylo.target.model import Context, Values, has_bounds
from numpyro_phylo.target.sites import Trace, is_latent, unwrap
from numpyro_phylo.vi.fields import Field
from numpyro_phylo.vi.other_sites import Declared, Rest, declared_params, fit_other_sites
from numpyro_phylo.vi.tree_factor import TreeFactor
from numpyro_phylo.vi.tree_guide import is_allowed, until_allowed

_MOST_NODES_TO_FIT = 1_500_000
# Training sees a wall of this many root heights past a calibration's bound, which has a gradient.
SLACK = 0.002


class Draw(NamedTuple):
    parents: Values
    discrete: Values
    discrete_log_prob: Array  # Of those two.
    white: Values
    rest_log_prob: Array
    fields: dict[str, Field]
    numbers: Values  # Of each field. Their derivatives are in its parameters alone.


def unconstrained_draws(model: FullModel, draws: Values) -> Unconstrained:
    return jax.device_get(jax.jit(lambda draws: lax.map(model.unconstrained, draws))(draws))


class Family:
    """The other sites, and each tree given those. `draws` must lie within the DAGs."""

    def __init__(
        self,
        rng_key: Array,
        model: FullModel,
        dags: dict[str, SubsplitDAG],
        draws: Values,
        make_rest: Callable[..., Any],
    ) -> None:
        trace = model.trace_draw(draws)
        num_nodes = sum(draws[name].num_nodes for name in dags)
        draws = taken(draws, slice(None, None, 1 + count(draws) * num_nodes // _MOST_NODES_TO_FIT))
        points = unconstrained_draws(model, draws)
        self.trees = {
            name: TreeFactor(dags[name], draws[name].taxa, nodes)
            for name, nodes in _field_nodes(trace, dags).items()
        }
        fields = {name for tree in self.trees.values() for name in tree.nodes}
        self.whitening, self.discrete = fit_other_sites(trace, points, fields)
        self.rest = Rest(rng_key, self.whitening, make_rest)
        self.slack = SLACK if any(map(has_bounds, trace.values())) else None

        position, parents = points.position, points.parents
        drivers = np.asarray(jax.jit(jax.vmap(self._drivers))(position))
        own = {k: x.start_from(parents[k], position, drivers) for k, x in self.trees.items()}
        self.tables = [*map(param_name, own)]
        own |= {name: each.logits for name, each in self.discrete.items()}
        self.model_params = declared_params(trace)
        self.params = {param_name(name): Declared(jax.device_put(x)) for name, x in own.items()}
        self.params |= self.model_params | self.rest.params

    @property
    def dags(self) -> dict[str, SubsplitDAG]:
        return {name: tree.dag for name, tree in self.trees.items()}

    def draw(self, rng_key: Array, params: Values, num_draws: int) -> Draw:
        rng_key, *keys = random.split(rng_key, 1 + len(self.trees))
        topologies = {
            name: tree.draw(key, self.tree_params(params, name), num_draws)
            for key, (name, tree) in zip(keys, self.trees.items(), strict=True)
        }

        def complete(rng_key: Array, topologies: Values) -> Draw:
            fields, log_prob = self._fields(params, topologies)
            keys = iter(random.split(rng_key, 1 + len(self.discrete) + len(fields)))
            discrete = {
                k: x.draw(next(keys), params[param_name(k)]) for k, x in self.discrete.items()
            }
            white, rest_log_prob = self.rest.draw(next(keys), params)
            others = lax.stop_gradient(self.whitening.global_vector(white))
            numbers = {
                name: field.draw(random.normal(next(keys), field.columns.loc.shape), others)
                for name, field in fields.items()
            }
            log_prob += self._discrete_log_prob(params, discrete)
            parents = {name: each[0] for name, each in topologies.items()}
            return Draw(parents, discrete, log_prob, white, rest_log_prob, fields, numbers)

        return jax.vmap(complete)(random.split(rng_key, num_draws), topologies)

    def log_weight(self, model: FullModel, draw: Draw, context: Context | None = None) -> Array:
        """log p - log q. Of a `context`, the powers and slack count."""
        position, context = self._point(draw, context)
        potential = model.potential if context.slack is None else model.cushioned
        log_prob = draw.discrete_log_prob + draw.rest_log_prob
        log_prob += self._numbers_log_prob(draw.fields, draw.numbers, draw.white)
        return -potential(position, context) - log_prob

    def values(self, model: FullModel, draw: Draw) -> Values:
        """Of every latent site."""
        return model.constrain(*self._point(draw))

    def sample(self, rng_key: Array, params: Values, model: FullModel, size: int) -> Values:
        """Draws that a prior, a calibration or a factor rules out are drawn again."""

        def checked(draw: Draw) -> tuple[Values, Array]:
            values = self.values(model, draw)
            return values, is_allowed(model, values)

        return until_allowed(
            lambda number: lax.map(
                checked, self.draw(random.fold_in(rng_key, number), params, size)
            )
        )

    def log_probs(self, params: Values, points: Unconstrained) -> Array:
        """The density of each of a batch of points, in the model's own values."""

        def complete(point: Unconstrained, topologies: Values) -> Array:
            fields, log_prob = self._fields(params, topologies)
            white = self.whitening.whiten(point.position)
            log_prob += self._discrete_log_prob(params, point.discrete)
            log_prob += self.rest.log_prob(params, white)
            log_prob += self._numbers_log_prob(fields, point.position, white)
            return log_prob - sum(point.log_jacobians.values())

        topologies = {
            k: x.locate(self.tree_params(params, k), points.parents[k])
            for k, x in self.trees.items()
        }
        return jax.vmap(complete)(points, topologies)

    def tree_params(self, params: Values, name: str) -> Values:
        if self.trees[name].logits_key not in params.get(param_name(name), {}):
            raise ValueError(
                "These parameters are not from this guide. They only have a meaning with the "
                "support and the first values that its search found, so pickle the two together."
            )
        return params[param_name(name)]

    def _drivers(self, position: Values) -> Array:
        return self.whitening.global_vector(self.whitening.whiten(position))

    def _fields(self, params: Values, topologies: Values) -> tuple[dict[str, Field], Array]:
        fields: dict[str, Field] = {}
        log_prob = jnp.zeros(())
        for name, (*_, own_log_prob, places) in topologies.items():
            fields |= self.trees[name].fields(params[param_name(name)], places)
            log_prob += own_log_prob
        return fields, log_prob

    def _discrete_log_prob(self, params: Values, values: Values) -> Any:
        return sum(x.log_prob(params[param_name(k)], values[k]) for k, x in self.discrete.items())

    def _numbers_log_prob(self, fields: dict[str, Field], numbers: Values, white: Values) -> Any:
        others = self.whitening.global_vector(white)
        log_prob = sum(field.log_prob(numbers[name], others) for name, field in fields.items())
        return log_prob - self.whitening.log_jacobian

    def _point(self, draw: Draw, context: Context | None = None) -> tuple[Values, Context]:
        context = context or Context({}, {}, {}, {})
        position = draw.numbers | self.whitening.colour(draw.white)
        return position, context._replace(parents=draw.parents, discrete=draw.discrete)


def param_name(site_name: str) -> str:
    return f"{site_name}_auto_tables"


def _field_nodes(trace: Trace, trees: Values) -> dict[str, dict[str, np.ndarray]]:
    """The fields of each tree: its own, and later sites that say they follow its branches."""
    found: dict[str, dict[str, np.ndarray]] = {}
    dated: dict[tuple[int, ...], str] = {}
    for site in filter(is_latent, trace.values()):
        name, shape = site["name"], np.shape(site["value"])
        if name in trees:
            found[name] = {name: FullCoordinates(unwrap(site["fn"])).nodes()}
            dated |= {(site["value"].num_branches,): name} if trees[name].rooted else {}
        elif site["infer"].get(BY_BRANCH) and shape in dated and not site["fn"].is_discrete:
            found[dated[shape]][name] = np.arange(*shape)
    return found
