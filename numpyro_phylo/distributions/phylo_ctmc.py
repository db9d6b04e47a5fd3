"""The distribution of an alignment, given a tree."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.sharding import Mesh
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.alphabet import default_alphabet
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.patterns import SitePatterns
from numpyro_phylo.distributions.observed_sites import AlignmentColumn, checked_shape
from numpyro_phylo.evolution.parameters import flatten_batch, nonnegative
from numpyro_phylo.evolution.site_rates import EqualRates, SiteRates
from numpyro_phylo.evolution.substitution import ReversibleModel, SubstitutionModel
from numpyro_phylo.pruning.evolution import Evolution, log_variable
from numpyro_phylo.pruning.jax_backend import PartialLikelihoods, partial_likelihoods
from numpyro_phylo.pruning.likelihood import Backend, Engine
from numpyro_phylo.pruning.observed import patterns_of
from numpyro_phylo.traits.ancestors import draw_ancestors
from numpyro_phylo.trees.tree import Tree

NOT_REVERSIBLE = (
    "The rate matrix is not reversible, so the likelihood depends on the root, and the tree is "
    "unrooted. Use a reversible model such as GTR, or pass a known, rooted tree."
)


class PhyloCTMC(Distribution):
    """Sites that evolve independently along a tree, by a continuous-time Markov chain.

    The batch shape is ``(num_sites,)`` and the event shape ``(num_taxa,)``, so `log_prob` gives a
    value for each site. It takes an `Alignment`, matched to the tree by taxon name, or an array
    of codes like those that `sample` draws, with columns in the order of ``tree.taxa``.

    Batch axes of the tree or of the parameters come before the axis of sites. Under a plate, give
    them ``dim=-2``.

    :param tree: a `Tree` or a `TimeTree`.
    :param substitution: such as `HKY`.
    :param num_sites: the length of the alignment.
    :param site_rates: such as `GammaRates`; by default all sites have the same rate.
    :param clock_rate: multiplies the branch lengths: a scalar or, on a fixed topology, one rate for
        each branch.
    :param variable_only: condition on each site being variable (Lewis 2001).
    :param constant_counts: for each state, how many constant sites were left out of the alignment.
        Their log likelihood is shared equally among the sites that remain.
    :param backend: "compiled" or "jax". By default the first on a CPU and the second elsewhere.
        "dense" and "sparse" are the compiled forms, between which the data otherwise decide.
    :param num_threads: for the compiled code. By default a large likelihood uses all cores.
    :param mesh: a `jax.sharding.Mesh`. The devices along its axis "sites" share the patterns.
    """

    support = AlignmentColumn()
    pytree_data_fields = ("evolution", "constant_counts")
    pytree_aux_fields = ("variable_only", "engine")

    def __init__(
        self,
        tree: Tree,
        substitution: SubstitutionModel,
        num_sites: int,
        site_rates: SiteRates | None = None,
        clock_rate: ArrayLike = 1.0,
        *,
        variable_only: bool = False,
        constant_counts: ArrayLike | None = None,
        backend: Backend | None = None,
        num_threads: int | None = None,
        mesh: Mesh | None = None,
        validate_args: bool | None = None,
    ) -> None:
        require_x64()
        if operator.index(num_sites) < 1:
            raise ValueError(f"num_sites must be at least 1, found {num_sites}.")
        rates = nonnegative("clock_rate", clock_rate)
        self.evolution = Evolution(
            tree, substitution, site_rates or EqualRates(), rates if rates.ndim else rates[None]
        )
        _check(self.evolution)
        self.variable_only = variable_only
        self.engine = Engine.checked(backend, num_threads, mesh)
        self.constant_counts = None
        if constant_counts is not None:
            self.constant_counts = nonnegative("constant_counts", constant_counts)
            if variable_only:
                raise ValueError("Give either variable_only or constant_counts, not both.")
            if self.constant_counts.shape != (substitution.num_states,):
                raise ValueError(
                    f"constant_counts needs one count for each of {substitution.num_states} "
                    f"states, found shape {self.constant_counts.shape}."
                )
        if num_sites > 1 and (num_sites,) in (substitution.batch_shape, self._rates_shape):
            raise ValueError(
                f"Found {num_sites} sets of parameters for {num_sites} sites, but all sites of a "
                "PhyloCTMC share theirs. For a batch of models, add a last axis of length one."
            )
        leading = np.broadcast_shapes(*map(_before_sites, self._part_shapes))
        super().__init__((*leading, num_sites), (len(tree.taxa),), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        *leading, num_sites = self.batch_shape
        # The draws of one model are simulated together, as one long alignment.
        length = math.prod(sample_shape) * num_sites

        def simulate(args: tuple[Array, Evolution]) -> Array:
            return args[1].simulate(args[0], length, self.variable_only)

        if leading:
            keys = random.split(key, math.prod(leading))
            states = lax.map(simulate, (keys, self._flattened(tuple(leading))))
        else:
            states = simulate((key, self.evolution))
        states = states.reshape(math.prod(leading), -1, num_sites, *self.event_shape)
        return states.swapaxes(0, 1).reshape(self.shape(sample_shape))

    def log_prob(self, value: Any) -> Array:
        leading = self._leading_shape(value)
        if not leading:
            return self._log_prob(self.evolution, value)
        if np.ndim(value) == 2:
            values = lax.map(lambda each: self._log_prob(each, value), self._flattened(leading))
        else:
            parts = self._flattened(leading), flatten_batch(value, 2, leading)
            values = lax.map(lambda part: self._log_prob(*part), parts)
        return values.reshape(*leading, -1)

    def sample_ancestors(self, key: Array, value: Any) -> Array:
        """A joint draw of the states at all nodes given the tips, of shape (sites, nodes).

        Missing and ambiguous states of the tips are drawn too.
        """
        states = draw_ancestors(key, *self._one_model(value))
        return states[:, : self.evolution.tree.num_nodes]

    def partials(self, value: Any) -> PartialLikelihoods:
        """The probability of the tips below each node, given each state there.

        They can be differentiated in the tree's lengths and in every parameter.
        """
        found = partial_likelihoods(*self._one_model(value))
        return jax.tree.map(lambda x: x[:, : self.evolution.tree.num_nodes], found)

    def parts(self, value: Any) -> list[tuple[Evolution, SitePatterns]]:
        """Each member of the batch, with its data."""
        leading = self._leading_shape(value)
        if not leading:
            return [(self.evolution, self._patterns(value))]
        batch = self._flattened(leading)
        values = flatten_batch(value, 2, leading) if np.ndim(value) > 2 else None
        return [
            (
                jax.tree.map(lambda array, i=i: array[i], batch),
                self._patterns(value if values is None else values[i]),
            )
            for i in range(math.prod(leading))
        ]

    def _one_model(self, value: Any) -> tuple[Any, Any, SitePatterns]:
        if self._leading_shape(value):
            raise ValueError("This takes one model at a time. Use vmap for a batch.")
        return *self.evolution.process(), self._patterns(value)

    def _log_prob(self, evolution: Evolution, value: Any) -> Array:
        patterns = self._patterns(value)
        values = evolution.log_likelihoods(patterns, self.engine)
        if self.variable_only:
            values -= log_variable(evolution.log_constant(self.engine.backend))
        elif self.constant_counts is not None:
            counts, log_constant = self.constant_counts, evolution.log_constant(self.engine.backend)
            values += counts @ jnp.where(counts > 0, log_constant, 0.0) / len(values)
        if not is_concrete(value):
            possible = (patterns.codes == value.T).all(axis=0)
            if self.variable_only:
                possible &= ~jnp.asarray(patterns.allowed)[patterns.codes].all(axis=0).any(axis=1)
            values = jnp.where(possible, values, -jnp.inf)
        return values

    def _patterns(self, value: Any) -> SitePatterns:
        tree, num_states = self.evolution.tree, self.evolution.substitution.num_states
        if is_concrete(value) and not isinstance(value, Alignment):
            value = Alignment(tree.taxa, value, default_alphabet(num_states))
        patterns = patterns_of(value, tree.taxa, tree.source, num_states)
        if self.variable_only and is_concrete(value) and not (varies := value.is_variable()).all():
            raise InputError(
                f"{value.source}: site {varies.argmin() + 1} may be constant, which variable_only "
                "rules out. Use alignment.select_sites(alignment.is_variable())."
            )
        return patterns

    def _leading_shape(self, value: Any) -> tuple[int, ...]:
        shape = checked_shape(value, self.shape())
        return np.broadcast_shapes(self.batch_shape[:-1], shape[:-2])

    @property
    def _rates_shape(self) -> tuple[int, ...]:
        return self.evolution.site_rates.batch_shape

    @property
    def _part_shapes(self) -> list[tuple[int, ...]]:
        tree, substitution, _, clock_rate = self.evolution
        shapes = substitution.batch_shape, self._rates_shape
        return [_with_sites(tree.batch_shape), *shapes, _clock_shape(clock_rate)]

    def _flattened(self, leading: tuple[int, ...]) -> Evolution:
        """The batch with one axis."""
        tree, substitution, site_rates, clock_rate = self.evolution

        def flatten_model(model: Any) -> Any:
            return model.flatten_batch((*leading, 1) if model.batch_shape[-1:] == (1,) else leading)

        def flatten(array: Any, shape: tuple[int, ...]) -> Any:
            return flatten_batch(array.reshape(*shape[:-1], -1), 1, leading)

        tree_shape = _with_sites(tree.batch_shape)
        tree = jax.tree.map(lambda array: flatten(array, tree_shape), tree)
        clock_rate = flatten(clock_rate, _clock_shape(clock_rate))
        return Evolution(tree, flatten_model(substitution), flatten_model(site_rates), clock_rate)


def _with_sites(batch_shape: tuple[int, ...]) -> tuple[int, ...]:
    """End a batch with an axis of length one for the sites, unless a plate has done so."""
    return batch_shape if len(batch_shape) > 1 and batch_shape[-1] == 1 else (*batch_shape, 1)


def _clock_shape(clock_rate: Any) -> tuple[int, ...]:
    return clock_rate.shape if clock_rate.shape[-1] == 1 else _with_sites(clock_rate.shape[:-1])


def _before_sites(batch_shape: tuple[int, ...]) -> tuple[int, ...]:
    return batch_shape[:-1] if batch_shape[-1:] == (1,) else batch_shape


def _check(evolution: Evolution) -> None:
    """Refuse what can be seen to be wrong now. Traced values give NaN later."""
    tree, substitution, site_rates, clock_rate = evolution
    for value, kind, example in [
        (tree, Tree, "a draw from UniformTree"),
        (substitution, SubstitutionModel, "JC69()"),
        (site_rates, SiteRates, "GammaRates(shape, 4)"),
    ]:
        if not isinstance(value, kind):
            raise TypeError(f"Expected a {kind.__name__}, such as {example}, found {value!r}.")
    if np.shape(tree.branch_lengths)[-1:] != (tree.num_branches,):
        raise InputError(
            f"{tree.source} has {tree.num_branches} branches, but its lengths have shape "
            f"{np.shape(tree.branch_lengths)}."
        )
    if clock_rate.shape[-1] not in (1, tree.num_branches):
        raise ValueError(
            f"clock_rate has shape {clock_rate.shape}, but the tree has {tree.num_branches} "
            "branches. For a batch of scalar rates, add a last axis of length one."
        )
    if is_concrete(tree.branch_lengths):
        lengths = np.asarray(tree.branch_lengths)
        if not (usable := np.isfinite(lengths) & (lengths >= 0)).all():
            node = np.argwhere(~usable)[0, -1]
            below = repr(tree.taxa[node]) if node < len(tree.taxa) else f"inner node {node}"
            raise InputError(
                f"{tree.source}: the branch above {below} has length {lengths[~usable][0]}. A "
                "likelihood needs every length to be given and not negative."
            )
    if is_concrete(substitution) and is_concrete(reversible := substitution.is_reversible()):
        if not reversible and isinstance(substitution, ReversibleModel):
            raise ValueError(
                f"{type(substitution).__name__}.exchangeabilities() must be symmetric."
            )
        if not reversible and not tree.has_root:
            raise ValueError(NOT_REVERSIBLE)
