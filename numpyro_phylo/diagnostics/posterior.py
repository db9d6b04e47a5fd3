"""The result object: draws by chain, whichever program made them."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.diagnostics.from_arviz import pooled, stored_draws
from numpyro_phylo.diagnostics.weighted_draws import WeightedDraws
from numpyro_phylo.target.model import Model, Values
from numpyro_phylo.trees.splits import Splits
from numpyro_phylo.trees.time_tree import TimeTree, summaries
from numpyro_phylo.trees.tree import Tree, stack_trees, trees_among

#: Whatever `Posterior.of` takes.
Draws = Any


@dataclass(eq=False, repr=False)
class Posterior:
    """Draws of trees and parameters. Every diagnostic, summary and figure takes one.

    :param samples: by site, with the leading axes (chains, draws).
    :param stats: the same for the sampler's own records, such as "diverging" and "lp".
    """

    samples: Values
    stats: Values = field(default_factory=dict)
    model: Model | None = None
    _splits: dict[tuple[str, bool], Splits] = field(default_factory=dict, init=False)

    @staticmethod
    def of(draws: Draws) -> Posterior:
        """From a finished `MCMC`, ArviZ data, the path of its netCDF file, weighted draws, samples
        grouped by chain, or trees: one chain, a list of them, or a batch (chains, draws)."""
        if isinstance(draws, Posterior):
            return draws
        if isinstance(draws, MCMC):
            return _of_run(draws)
        if isinstance(draws, WeightedDraws):
            return Posterior(jax.tree.map(lambda x: x[None], draws.resample()), {}, draws.model)
        if isinstance(draws, str | os.PathLike) or hasattr(draws, "posterior"):
            return Posterior(*stored_draws(draws))
        if isinstance(draws, Mapping):
            return _of_samples(draws)
        if not isinstance(draws, Iterable):
            raise TypeError(f"Expected a run, ArviZ data or trees, found {draws!r}.")
        return _of_trees(draws)

    def with_model(self, model: Callable[..., Any], *args: Any, **kwargs: Any) -> Posterior:
        """The same draws, known to be from this model. A file does not hold its model."""
        return replace(self, model=Model(model, args, kwargs))

    def without(self, burn_in: float, source: str = "a chain") -> Posterior:
        """Without this share of each chain or, from 1 up, this number of its first draws."""
        rows = slice(None), after_burn_in(burn_in, self.shape[1], source)
        samples = {name: values[rows] for name, values in self.samples.items()}
        return Posterior(samples, {name: x[rows] for name, x in self.stats.items()}, self.model)

    __iter__ = None  # Otherwise Python would look up the sites 0, 1 and so on.

    def __getitem__(self, site: str) -> Any:
        return self.samples[site]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains, and of draws in each."""
        return jax.tree.leaves(self.samples)[0].shape[:2]

    @property
    def tree_sites(self) -> list[str]:
        """Those that hold one tree in each draw."""
        trees = trees_among(self.samples)
        return [name for name, tree in trees.items() if len(tree.batch_shape) == 2]

    @property
    def trees(self) -> Tree:
        """Those of the only tree site, with shape (chains, draws)."""
        return self.samples[self._only_tree_site()]

    @property
    def parameters(self) -> Values:
        """All but the trees, and the numbers that stand for those."""
        trees = trees_among(self.samples)
        known = {name: x for name, x in summaries(trees).items() if not np.isnan(x).all()}
        return known | {name: x for name, x in self.samples.items() if name not in trees}

    def pooled(self) -> Values:
        """The samples with one axis for all chains."""
        return {name: pooled(value) for name, value in self.samples.items()}

    def splits(self, site: str | None = None, rooted: bool | None = None) -> Splits:
        """Those of a site's trees, chain after chain. They are found once."""
        trees = self.samples[site := site or self._only_tree_site()]
        key = site, isinstance(trees, TimeTree) if rooted is None else rooted
        if key not in self._splits:
            self._splits[key] = Splits(trees, key[1])
        return self._splits[key]

    def _only_tree_site(self) -> str:
        if len(sites := self.tree_sites) != 1:
            advice = f" Pass one, as in Posterior.of(run)[{sites[0]!r}]." if sites else ""
            raise ValueError(f"Expected draws of one tree, found the tree sites {sites}.{advice}")
        return sites[0]

    def __repr__(self) -> str:
        num_chains, num_draws = self.shape
        sites = ", ".join(self.samples)
        return f"{type(self).__name__}({num_chains} × {num_draws} draws of {sites})"


def after_burn_in(burn_in: float, size: int, source: str) -> slice:
    if not (0 <= burn_in < 1 or (burn_in >= 1 and float(burn_in).is_integer())):
        raise InputError(f"A burn-in is a share under 1 or a number of samples, not {burn_in}.")
    if (start := int(burn_in if burn_in >= 1 else burn_in * size)) >= size:
        raise InputError(f"Of the {size} samples in {source}, a burn-in of {start} leaves none.")
    return slice(start, None)


def _of_run(mcmc: MCMC) -> Posterior:
    if mcmc._states is None:
        raise ValueError("Expected a numpyro.infer.MCMC after its run, but this has not run.")
    fields = mcmc.get_extra_fields(group_by_chain=True)
    stats = {name: fields[name] for name in fields.keys() & {"diverging"}}
    samples, stats = jax.device_get((mcmc.get_samples(group_by_chain=True), stats))
    return Posterior(samples, stats, Model(mcmc.sampler.model, mcmc._args, mcmc._kwargs))


def _of_trees(draws: Tree | Iterable[Tree]) -> Posterior:
    shape: tuple[int, ...] = draws.batch_shape if isinstance(draws, Tree) else ()
    if not isinstance(draws, Tree):
        draws = list(draws)
        shapes = {each.batch_shape for each in draws}
        if any(shapes) and (len(shapes) > 1 or len(min(shapes)) > 1):
            raise ValueError(
                f"Expected single trees, or chains of one length, found batches of {sorted(shapes)}"
                ". If they are parts of one chain, join them with stack_trees."
            )
        shape = len(draws), *min(shapes, default=())
    trees = stack_trees(draws)
    shape = shape if len(shape) == 2 else (1, len(trees))
    return Posterior({"tree": trees.with_batch_shape(*shape)})


def _of_samples(samples: Mapping[str, Any]) -> Posterior:
    shapes = {getattr(x, "batch_shape", np.shape(x))[:2] for x in samples.values()}
    if len(shapes) != 1 or len(min(shapes)) != 2:
        raise ValueError(
            f"Expected samples with the leading axes (chains, draws), found {sorted(shapes)}. Use "
            "get_samples(group_by_chain=True)."
        )
    return Posterior(
        {
            name: x.with_batch_shape(*x.batch_shape) if isinstance(x, Tree) else np.asarray(x)
            for name, x in samples.items()
        }
    )
