"""Finding where a chain starts, and explaining why it cannot."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to
from numpyro.infer.gibbs import subsample_plate_sizes

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.distributions.branch_lengths import length_bounds
from numpyro_phylo.distributions.phylo_ctmc import NOT_REVERSIBLE
from numpyro_phylo.mcmc.state import Point
from numpyro_phylo.mcmc.tree_update import information
from numpyro_phylo.target.coordinates import Unit
from numpyro_phylo.target.model import Context, Model, Values
from numpyro_phylo.target.sites import Site, Trace, is_latent, is_latent_tree, unwrap
from numpyro_phylo.target.surrogate import Partition, find_partitions
from numpyro_phylo.trees.reshaping import unrooted
from numpyro_phylo.trees.tree import Tree

_MAX_TRIES = 100
_LENGTH_WITHOUT_DATA = 0.1


class Wishes(NamedTuple):
    """What the user has said about the start."""

    strategy: Callable[[Site], Any]
    trees: Tree | dict[str, Tree] | None
    unconstrained: Values
    first_try: Values  # Constrained values, given up if they have probability zero.


class Start(NamedTuple):
    point: Point
    gradient: Values
    values: Values  # Constrained.
    is_valid: Array
    is_reversible: Array


def find_start(rng_key: Array, model: Model, wishes: Wishes) -> Start:
    """Try random starts until one has a finite density and gradient."""
    attempt = jax.jit(partial(_attempt, model, wishes))

    def try_again(carry: tuple[Array, Start]) -> tuple[Array, Start]:
        return carry[0] + 1, attempt(rng_key, carry[0])

    zero = jnp.zeros((), int)
    nothing = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), attempt.eval_shape(rng_key, zero))
    unfinished = lambda carry: (carry[0] < _MAX_TRIES) & ~carry[1].is_valid  # noqa: E731
    return lax.while_loop(unfinished, try_again, (zero, nothing))[1]


def _attempt(model: Model, wishes: Wishes, rng_key: Array, number: Array) -> Start:
    site_key, tree_key = random.split(random.fold_in(rng_key, number))
    trees: dict[str, Tree] = {}

    def choose(site: Site) -> Any:
        name = site["name"]
        if not is_latent(site):
            return None
        if is_latent_tree(site):
            return _within_bounds(site, trees.get(name) or _any_tree(site))
        support = site["fn"].support
        if name in wishes.unconstrained:
            value = wishes.unconstrained[name]
            return value if support.is_discrete else biject_to(support)(value)
        value = wishes.strategy(site)
        if name in wishes.first_try and value is not None:
            return jnp.where(number == 0, wishes.first_try[name], value)
        return wishes.first_try.get(name, value)

    # A first run, on any trees, shows which data belong to each.
    trace = model.trace_with(site_key, choose)
    if plates := subsample_plate_sizes(trace):
        raise ValueError(f"MCMC needs all the data, but the plates {list(plates)} are subsampled.")
    given, units, is_reversible = _given_trees(wishes.trees, trace), {}, jnp.array(True)
    for i, name in enumerate(name for name, site in trace.items() if is_latent_tree(site)):
        partitions = find_partitions(trace, name)
        for partition in partitions:
            is_reversible &= partition.evolution.substitution.is_reversible()
        per_length = information(partitions, _LENGTH_WITHOUT_DATA)
        units[name] = Unit(jnp.asarray(1 / (4 * per_length)), {}, {})
        key = random.fold_in(tree_key, i)
        tree = given.get(name) or _own_tree(key, trace[name], partitions, per_length, number)
        # Lengths that are zero, negative or missing become that of half a substitution.
        lengths = jnp.where(tree.branch_lengths > 0, tree.branch_lengths, 0.5 / per_length)
        trees[name] = Tree(tree.parent, lengths, tree.taxa)

    trace = model.trace_with(site_key, choose)
    values = {name: site["value"] for name, site in trace.items() if is_latent(site)}
    discrete = {name: values[name] for name in _discrete_sites(trace)}
    context = Context({name: jnp.asarray(t.parent) for name, t in trees.items()}, units, discrete)
    position = model.unconstrain(trace, context)
    energy, gradient = jax.value_and_grad(model.potential)(position, context)
    is_valid = jnp.isfinite(ravel_pytree((energy, gradient))[0]).all()
    return Start(Point(position, context, energy), gradient, values, is_valid, is_reversible)


def _own_tree(
    rng_key: Array, site: Site, partitions: list[Partition], per_length: Any, number: Array
) -> Tree:
    """A parsimony tree or, after the first try, what the prior proposes, if it does."""
    from numpyro_phylo.mcmc.parsimony import parsimony_tree  # Loads Numba.

    taxa, propose = site["value"].taxa, unwrap(site["fn"]).propose
    if len(taxa) == 2:
        return site["value"]
    parent, changes = parsimony_tree(rng_key, partitions, len(taxa))
    tree = Tree(parent, (changes + 0.5) / per_length, taxa)
    if propose is None:
        return tree
    proposed = propose(random.fold_in(rng_key, 1), tree)[0]
    return jax.tree.map(partial(jnp.where, number == 0), tree, proposed)


def _any_tree(site: Site) -> Tree:
    if site["fn"].batch_shape or site["kwargs"].get("sample_shape"):
        raise ValueError(
            f"Site {site['name']!r} is a batch of trees, which TreeNUTS cannot move. "
            "Sample each tree at a site of its own, outside any plate."
        )
    if unwrap(site["fn"]).is_rooted:
        raise ValueError(
            f"Site {site['name']!r} is a dated tree, whose topology TreeNUTS cannot move. Observe "
            "it, or date a given topology with FixedTopology and NUTS."
        )
    taxa = unwrap(site["fn"]).taxa
    root = 2 * len(taxa) - 3
    ladder = [root, len(taxa), *range(len(taxa), root + 1), *range(len(taxa) + 1, root + 1), -1]
    parent = np.array(ladder if len(taxa) > 2 else [1, -1], dtype=np.int32)
    return Tree(parent, np.full(root, _LENGTH_WITHOUT_DATA), taxa)


def _within_bounds(site: Site, tree: Tree) -> Tree:
    lowest, highest = length_bounds(unwrap(site["fn"]).length_support)
    lengths = tree.branch_lengths
    lengths = jnp.where(lengths > lowest, lengths, lowest + lengths)
    if highest is not None:
        lengths = jnp.minimum(lengths, lowest + 0.95 * (highest - lowest))
    return Tree(tree.parent, lengths, tree.taxa)


def _given_trees(trees: Tree | dict[str, Tree] | None, trace: Trace) -> dict[str, Tree]:
    names = [name for name, site in trace.items() if is_latent_tree(site)]
    trees = dict.fromkeys(names, trees) if isinstance(trees, Tree) else trees or {}
    if unknown := sorted(set(trees) - set(names)):
        raise InputError(f"init_tree names the sites {unknown}, but the trees are {names}.")
    with jax.ensure_compile_time_eval():
        return {
            name: unrooted(tree.with_taxa(trace[name]["value"].taxa, f"site {name!r}"), binary=True)
            for name, tree in trees.items()
        }


def _discrete_sites(trace: Trace) -> list[str]:
    sites = [site for site in trace.values() if is_latent(site) and not is_latent_tree(site)]
    discrete = [site for site in sites if site["fn"].support.is_discrete]
    for site in discrete:
        if not site["fn"].has_enumerate_support:
            raise ValueError(
                f"Site {site['name']!r} is latent and discrete, and its values cannot be listed. "
                "Observe it, or give it a block of its own in numpyro.infer.Gibbs."
            )
    return [site["name"] for site in discrete]


def refuse_bad_start(model: Model, start: Start) -> None:
    """Raise an error now or, where chains are traced together, as soon as they run."""
    flags = start.is_valid, start.is_reversible
    if not is_concrete(flags):
        jax.debug.callback(_refuse, *flags, _log_probs(model, start.values))
    elif not all(flags):
        _refuse(*flags, _log_probs(model, start.values))


@partial(jax.jit, static_argnums=0)
def _log_probs(model: Model, values: Values) -> Values:
    sites = [site for site in model.trace(values).values() if site["type"] == "sample"]
    return {site["name"]: jnp.sum(site["fn"].log_prob(site["value"])) for site in sites}


def _refuse(is_valid: Any, is_reversible: Any, log_probs: Values) -> None:
    if not is_reversible:
        raise ValueError(NOT_REVERSIBLE)
    if not is_valid:
        found = [
            f"site {k!r} has log probability {v}"
            for k, v in log_probs.items()
            if not np.isfinite(v)
        ]
        raise RuntimeError(
            f"TreeNUTS found no start of positive probability in {_MAX_TRIES} tries. In the last, "
            f"{' and '.join(found) or 'the gradient was not finite'}. If the model rules out some "
            "trees, pass one that it allows as init_tree; for other sites, set init_strategy."
        )
