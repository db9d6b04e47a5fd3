"""A NumPyro model with tree sites, as a density over unconstrained values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import constrain_fn, potential_energy
from numpyro.primitives import Messenger

from numpyro_phylo.distributions.branch_lengths import length_bounds
from numpyro_phylo.distributions.calibrations import Calibration
from numpyro_phylo.target.coordinates import LengthCoordinates, UnrootedCoordinates
from numpyro_phylo.target.gaps import GapCoordinates
from numpyro_phylo.target.sites import (
    Site,
    Trace,
    alignments_of,
    is_jacobian,
    is_latent,
    is_latent_tree,
    unwrap,
)
from numpyro_phylo.trees.tree import Tree

Values = dict[str, Any]


class Context(NamedTuple):
    """What stays fixed while the continuous values move, mostly by site name."""

    parents: Values
    units: Values  # Each unrooted tree's `Unit`.
    discrete: Values
    spacings: Values  # Each dated tree's `Spacing`.
    power: Any = None  # What the probabilities of observed sites are raised to, if anything.
    alignment_power: Any = None  # A further power for the alignments alone.
    slack: Any = None  # If a calibration has bounds, how soft `Model.cushioned` makes them.

    def frame(self, name: str) -> tuple[Array, Any]:
        """What a tree has besides its coordinates."""
        return self.parents[name], self.spacings.get(name)

    def has_only_lengths(self, position: Values) -> bool:
        """Whether its only continuous values are the branch lengths of unrooted trees."""
        return position.keys() == self.units.keys()

    def powers(self, of_alignment: bool) -> list[Any]:
        found = (self.power, self.alignment_power) if of_alignment else (self.power,)
        return [power for power in found if power is not None]


def coordinates_of(site: Site, position: Values, context: Context) -> Any:
    prior = unwrap(site["fn"])
    if prior.is_rooted:
        return GapCoordinates(prior)
    unit = context.units[site["name"]].at(position)
    lengths = LengthCoordinates(unit, *length_bounds(prior.length_support))
    return UnrootedCoordinates(prior.taxa, lengths)


def with_tree(
    position: Values, context: Context, name: str, coordinates: Any, tree: Tree
) -> tuple[Values, Context]:
    x, spacing = coordinates.of(tree)
    parents = context.parents | {name: jax.numpy.asarray(tree.parent)}
    spacings = context.spacings | ({} if spacing is None else {name: spacing})
    return position | {name: x}, context._replace(parents=parents, spacings=spacings)


class Heated(Messenger):
    """Scale the model's observed sites and factors."""

    def __init__(self, function: Callable[..., Any], context: Context) -> None:
        super().__init__(function)
        self._context = context
        self._latent: set[str] = set()

    def process_message(self, site: Site) -> None:
        if is_latent(site):
            self._latent.add(site["name"])
        elif site["type"] == "sample" and not is_jacobian(site, self._latent):
            for power in self._context.powers(of_alignment=any(alignments_of(site))):
                site["scale"] = power * (1.0 if site["scale"] is None else site["scale"])


class _Cushioned(Messenger):
    def __init__(self, function: Callable[[], Any], slack: Array) -> None:
        super().__init__(function)
        self._slack = slack

    def process_message(self, site: Site) -> None:
        if has_bounds(site):
            site["fn"] = site["fn"].cushioned(self._slack)


def has_bounds(site: Site) -> bool:
    return isinstance(site.get("fn"), Calibration) and site["fn"].is_bounded


class Model:
    """A model with its arguments.

    A *position* has an unconstrained array for each continuous site and for each tree's lengths.
    """

    coordinates_of = staticmethod(coordinates_of)

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._given = function, args, kwargs
        #: The seed serves only `numpyro.prng_key` and `numpyro.param`, which stay constant.
        self.run = lambda: handlers.seed(function, 0)(*args, **(kwargs or {}))
        self._unseeded = lambda: function(*args, **(kwargs or {}))
        #: Minus the log density at ``(position, context)``. It is traced once for all its uses.
        self.potential = jax.jit(self._potential)
        #: The same, but finite past the bounds of calibrations, so that NUTS is turned back there.
        self.cushioned = jax.jit(lambda x, context: self._potential(x, context, context.slack))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._given

    def trace(self, values: Values) -> Trace:
        """Run the model with a constrained value for every latent site."""

        def choose(site: Site) -> Any:
            return values.get(site["name"]) if is_latent(site) else None

        return self.trace_with(jax.random.key(0), choose)

    def trace_draw(self, draws: Values, index: Any = 0) -> Trace:
        """Run it with one of a batch of such values."""
        return self.trace(jax.tree.map(lambda array: jax.numpy.asarray(array[index]), draws))

    def deterministic_sites(self, values: Values) -> Values:
        sites = self.trace(values).values()
        return {site["name"]: site["value"] for site in sites if site["type"] == "deterministic"}

    def trace_with(self, rng_key: Array, choose: Callable[[Site], Any]) -> Trace:
        """Run the model with the values that `choose` gives, or else with draws from the prior."""
        model = handlers.substitute(handlers.seed(self._unseeded, rng_key), substitute_fn=choose)
        return handlers.trace(model).get_trace()

    def constrain(self, position: Values, context: Context, trees: Values | None = None) -> Values:
        """The value of every latent site. `trees` overrides some, and what depends on them."""
        model, others, built = self._with_trees(position, context, trees or {})
        values = constrain_fn(model, (), {}, others)
        return values | {name: tree for name, (tree, _) in built.items()} | context.discrete

    def unconstrain(self, trace: Trace, context: Context) -> tuple[Values, Context]:
        trees = [name for name, site in trace.items() if is_latent_tree(site)]
        position = {
            name: biject_to(site["fn"].support).inv(site["value"])
            for name, site in trace.items()
            if is_latent(site) and name not in [*trees, *context.discrete]
        }
        for name in trees:
            coordinates = self.coordinates_of(trace[name], position, context)
            position, context = with_tree(
                position, context, name, coordinates, trace[name]["value"]
            )
        return position, context

    def _potential(self, position: Values, context: Context, slack: Any = None) -> Array:
        model, others, built = self._with_trees(position, context, {})
        model = model if slack is None else _Cushioned(model, slack)
        energy = potential_energy(Heated(model, context), (), {}, others)
        return energy - sum(log_jacobian for _, log_jacobian in built.values())

    def _with_trees(
        self, position: Values, context: Context, given: Values
    ) -> tuple[Callable[[], Any], Values, dict[str, tuple[Tree, Any]]]:
        """Trees are built as the model runs, since their bounds may depend on earlier sites."""
        built: dict[str, tuple[Tree, Any]] = {name: (tree, 0.0) for name, tree in given.items()}

        def choose(site: Site) -> Any:
            name = site["name"]
            if name not in context.parents:
                return context.discrete.get(name)
            if name not in given:
                coordinates = self.coordinates_of(site, position, context)
                built[name] = coordinates.tree(position[name], *context.frame(name))
            return built[name][0]

        others = {name: x for name, x in position.items() if name not in context.parents}
        return handlers.substitute(self.run, substitute_fn=choose), others, built
