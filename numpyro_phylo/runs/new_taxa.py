"""Carrying a finished run on, with more taxa."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, random
from numpyro.infer import init_to_median

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import describe_names
from numpyro_phylo.diagnostics.posterior import Draws, Posterior
from numpyro_phylo.mcmc.carrying_on import FromDraws
from numpyro_phylo.mcmc.chains import count, taken
from numpyro_phylo.mcmc.first_trees import Clues, any_tree
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.runs.until_converged import Run, run_until_converged
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.target.sites import Site, is_latent, is_latent_tree, latent_values, unwrap
from numpyro_phylo.trees.dating import check_fit
from numpyro_phylo.trees.reshaping import unrooted
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, stack_trees, trees_among

#: Iterations that tune the sampler for the larger tree.
NUM_TUNING = 100
# So many old draws get the new taxa. Large trees get fewer, since each takes sweeps to learn.
_MOST_DRAWS, _FEWEST_DRAWS, _NODES_IN_ALL = 200, 20, 60_000


def add_taxa(
    rng_key: Array,
    earlier: Draws,
    model: Callable[..., Any] | TreeNUTS,
    *args: Any,
    num_warmup: int = NUM_TUNING,
    **kwargs: Any,
) -> Run:
    """`run_until_converged` on data with more taxa, from the draws of a run without them.

    It takes the same options. `changed_splits` compares the two runs.

    :param earlier: a run, its netCDF file, or anything else that `Posterior.of` takes.
    """
    ours = run_until_converged.__kwdefaults__ or {}
    of_model = {name: value for name, value in kwargs.items() if name not in ours}
    kernel = carried_on(random.fold_in(rng_key, 2**31), earlier, model, *args, **of_model)
    return run_until_converged(rng_key, kernel, *args, num_warmup=num_warmup, **kwargs)


def carried_on(
    rng_key: Array, earlier: Draws, model: Callable[..., Any] | TreeNUTS, *args: Any, **kwargs: Any
) -> TreeNUTS:
    """The kernel of `add_taxa`, from the same arguments. Give `MCMC` a warm-up of about 100."""
    from numpyro_phylo.mcmc.placement import with_new_taxa  # Loads Numba.

    samples = _some_draws(earlier)

    def choose(site: Site) -> Any:
        if not is_latent(site):
            return None
        if is_latent_tree(site):
            return any_tree(site)
        old = samples.get(site["name"])
        if old is not None and old.shape[1:] == site["fn"].shape():
            return jax.device_put(old[0])
        return init_to_median(site)

    function = model.model if isinstance(model, TreeNUTS) else model
    trace = Model(function, args, kwargs).trace_with(rng_key, choose)
    draws: Values = {}
    by_branch: dict[tuple[Any, ...], Any] = {}
    for name, site in trace.items():
        if is_latent_tree(site):
            old = _checked(samples.get(name), site)
            draws[name], sources = with_new_taxa(rng_key, old, Clues.find(trace, name, None))
            by_branch[(old.num_branches,), sources.shape[1:]] = np.asarray(sources)
    if not draws:
        raise ValueError("The model samples no tree to add taxa to.")
    for name, value in latent_values(trace).items():
        if name in samples and name not in draws:
            shapes = samples[name].shape[1:], np.shape(value)
            if shapes in by_branch:
                draws[name] = np.take_along_axis(samples[name], by_branch[shapes], axis=1)
            elif shapes[0] == shapes[1]:
                draws[name] = samples[name]
    return FromDraws(model, jax.device_get(draws), show_peaks=True)


def _some_draws(earlier: Draws) -> Values:
    samples = Posterior.of(earlier).pooled()
    num_nodes = 1 + sum(trees.num_nodes for trees in trees_among(samples).values())
    size = np.clip(_NODES_IN_ALL // num_nodes, _FEWEST_DRAWS, _MOST_DRAWS)
    return taken(samples, np.linspace(0, count(samples) - 1, size).astype(int))


def _checked(trees: Any, site: Site) -> Tree:
    prior, name = unwrap(site["fn"]), site["name"]
    if not isinstance(trees, Tree):
        raise InputError(f"The earlier draws have no trees for the site {name!r}.")
    if lost := sorted(set(trees.taxa) - set(prior.taxa)):
        raise InputError(
            f"The earlier trees have {describe_names(lost, prior.taxa)}, which site {name!r} "
            "lacks. Give the model the old taxa as well as the new ones."
        )
    if prior.is_rooted != isinstance(trees, TimeTree) or len(trees.taxa) < 3:
        kind = "dated" if prior.is_rooted else "unrooted"
        raise InputError(
            f"Site {name!r} needs earlier trees that are {kind}, as it is, and have at least three "
            "taxa. Start a fresh run."
        )
    if not np.isfinite(trees.branch_lengths).all():
        raise InputError(f"The earlier trees for site {name!r} lack some branch lengths.")
    if isinstance(trees, TimeTree):
        tips, dates = prior.tips.select_taxa(trees.taxa), np.asarray(trees.dates)
        check_fit(dates[:, : len(trees.taxa)], np.asarray(trees.heights)[:, -1:], tips, trees)
        return trees
    # Compiled code trusts them to be binary, and a file's need not be.
    return stack_trees(unrooted(tree, binary=True) for tree in trees)
