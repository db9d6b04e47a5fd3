"""The guide as users see it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_args

import jax
import numpy as np
from jax import Array, random
from numpyro.infer.autoguide import AutoNormal

from numpyro_phylo.compiled.arrays import is_concrete
from numpyro_phylo.compiled.hardware import num_cores
from numpyro_phylo.mcmc.carrying_on import FromDraws
from numpyro_phylo.mcmc.chains import Chains, joined, taken
from numpyro_phylo.target.full import FullModel
from numpyro_phylo.target.model import Values
from numpyro_phylo.trees.tree import Tree
from numpyro_phylo.vi.embedding.clouds import Covariance, Flow
from numpyro_phylo.vi.embedding.embedding import Geometry, Settings
from numpyro_phylo.vi.embedding.family import EmbeddingFamily
from numpyro_phylo.vi.embedding.objective import EmbeddingLoss, Objective
from numpyro_phylo.vi.embedding.start import find_first_values
from numpyro_phylo.vi.tree_guide import TreeGuide

_NUM_CHAINS = 2


class EmbeddingGuide(TreeGuide):
    """A guide for large trees, which places the tips as points (Siepel et al. 2025).

    Train it with ``SVI(model, guide, Adam(0.05), guide.loss)``. That loss is no bound on the
    evidence, unless the objective is "bound". The guide's own spread is too narrow, so
    `sample_posterior` refines its draws with `TreeNUTS`.

    :param model: a NumPyro model.
    :param rest: the autoguide for the other continuous sites, as for `SBNGuide`.
    :param distances: where it starts: a matrix in the order of the tree's taxa, a labelled table,
        or a function from the `Alignment` to one of those, in any unit. By default
        `pairwise_distances`.
    :param curvature: minus that of a hyperbolic space in which the furthest taxa are 4 apart.
    :param rank: of the covariance "low_rank".
    :param flows: any of "radial" and "planar", applied to each point in this order.
    :param objective: a mean over draws; its "taylor" expansion about the mean; or a "bound" on the
        evidence, for which the lengths have a spread of their own (Mimori and Hamada 2023).
    :param num_particles: draws in each step.
    :param init_tree: a start in place of the distances' tree, as for `TreeNUTS`. So is
        `init_strategy`.
    """

    no_density = (
        "An EmbeddingGuide has no density over trees, so it has no ELBO and no importance weights. "
        "Train it with guide.loss, and draw with guide.sample_posterior."
    )

    def __init__(
        self,
        model: Callable[..., Any],
        rest: Callable[..., Any] = AutoNormal,
        *,
        distances: Any = None,
        num_dimensions: int = 5,
        geometry: Geometry = "euclidean",
        curvature: float = 1.0,
        covariance: Covariance = "diagonal",
        rank: int = 3,
        flows: Sequence[Flow] = (),
        objective: Objective = "sampled",
        num_particles: int = 1,
        init_tree: Tree | dict[str, Tree] | None = None,
        init_strategy: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(model, rest)
        layers: Any = (flows,) if isinstance(flows, str) else tuple(flows)
        choices: Any = [("geometry", geometry, Geometry), ("covariance", covariance, Covariance)]
        choices += [("objective", objective, Objective), *(("a flow", x, Flow) for x in layers)]
        for name, value, kind in choices:
            if value not in get_args(kind):
                raise ValueError(f"{name} must be one of {get_args(kind)}, found {value!r}.")
        counts = {"num_dimensions": num_dimensions, "rank": rank, "num_particles": num_particles}
        for name, count in counts.items():
            if not (isinstance(count, int) and count >= 1):
                raise ValueError(f"{name} must be a whole number from 1 up, found {count}.")
        if not 0 < curvature <= 25:
            raise ValueError(f"curvature must be above 0 and at most 25, found {curvature}.")
        self._settings = Settings(num_dimensions, geometry, curvature, covariance, rank, layers)
        self._start = distances, init_tree, init_strategy
        #: The objective for `SVI`.
        self.loss = EmbeddingLoss(objective, num_particles)

    def _build(self, rng_key: Array, model: FullModel) -> EmbeddingFamily:
        start = find_first_values(rng_key, model, *self._start)
        self._start = None, None, None  # Functions might not be pickled.
        is_blurred = self.loss.objective == "bound"
        return EmbeddingFamily(rng_key, start, self._settings, self._rest, is_blurred)

    def _some_values(self) -> Values:
        return jax.tree.map(lambda x: x[None], self.family.first_values)

    def _one_draw(self, rng_key: Array, params: Values) -> Values:
        """`SVI.init` wants only the shapes, which need nothing to be compiled."""
        if all(params[name] is first.value for name, first in self.family.params.items()):
            return jax.device_put(self.family.first_values)
        return super()._one_draw(rng_key, params)

    def sample_posterior(
        self,
        rng_key: Array,
        params: Values,
        *args: Any,
        sample_shape: tuple[int, ...] = (),
        refine: bool = True,
        num_warmup: int = 300,
        **kwargs: Any,
    ) -> Values:
        """Draws of the latent and deterministic sites, with each tree's length, as `MCMC` gives.

        Arguments for the model change only its deterministic sites.

        :param refine: run `TreeNUTS` from the guide's draws, in two chains, or in one for each row
            of a `sample_shape` with two axes. Otherwise return the guide's own.
        :param num_warmup: iterations before each chain's draws.
        """
        sample_shape = tuple(np.atleast_1d(sample_shape).tolist())
        if not refine:
            unrefined = super().sample_posterior
            return unrefined(rng_key, params, *args, sample_shape=sample_shape, **kwargs)
        if not is_concrete(rng_key, params):
            raise ValueError("Draws cannot be refined inside jit or vmap. Pass refine=False.")
        if num_warmup < 0:
            raise ValueError(f"num_warmup must not be negative, found {num_warmup}.")
        size, model = math.prod(sample_shape), self.model_at(params)
        num_chains = sample_shape[0] if len(sample_shape) == 2 else min(_NUM_CHAINS, size)
        draw_key, *keys = random.split(rng_key, 1 + num_chains)
        starts = jax.jit(lambda key: self.family.sample(key, params, model, 4 * num_chains))(
            draw_key
        )
        chains = Chains(FromDraws(model.run, jax.device_get(starts)), (), {}, num_warmup)
        states, length = [*map(chains.init, keys)], -(-size // num_chains)
        chains.compile(states[0])
        with ThreadPoolExecutor(num_cores()) as pool:
            runs = pool.map(lambda x: chains.run(chains.warmed_up(x), length)[1], states)
            values = taken(joined(*(taken(run, slice(length)) for run in runs)), slice(size))
        return jax.jit(lambda x: self._completed(x, params, (args, kwargs), sample_shape))(values)
