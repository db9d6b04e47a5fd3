"""The birth-death skyline on thousands of genomes, by subsamples (Ki and Terhorst 2022)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, nn, random
from jax.typing import ArrayLike
from numpyro.infer import init_to_median
from numpyro.infer.autoguide import AutoNormal

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.distributions.birth_death_skyline import BirthDeathSkyline
from numpyro_phylo.evolution.nucleotides import HKY
from numpyro_phylo.evolution.parameters import positive, proportion, single
from numpyro_phylo.evolution.site_rates import EqualRates, SiteRates
from numpyro_phylo.evolution.substitution import F81, SubstitutionModel
from numpyro_phylo.populations.curves import checked_change_times
from numpyro_phylo.pruning.evolution import checked_categories, checked_transitions
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.target.heights import HeightCoordinates
from numpyro_phylo.vi.subsamples import subsamples_of

#: The site of all the trees' heights.
HEIGHTS = "height_coordinates"
_SMALLEST, _LARGEST = 10, 2000
# The prior's steps between epochs, in log R and in the logit of the sampling proportion.
_STEP_IN_R, _STEP_IN_SAMPLING = 0.3, 0.5


class VBSKY:
    """A NumPyro model of R(t), with no arguments. Fit it by `SVI` with `guide` and `Trace_ELBO`.

    The taxa are dealt into subsamples, whose topologies are estimated once and held. These are
    taken as independent outbreaks with the same rates, so intervals are too narrow, and the ELBO
    says nothing of the evidence. For priors of your own, write a model that calls `observe`.

    :param dates: an uncertain one is taken at its midpoint.
    :param become_uninfectious_rate: one over the mean length of an infection, in the unit of the
        dates. It must be known, since the data cannot tell it from R and the sampling.
    :param clock_rate: by default it is inferred.
    :param num_epochs: of equal lengths over the dates, and one more before the first date.
    :param change_times: in place of those, the increasing heights between epochs.
    :param subsample_size: the most taxa in each.
    :param rng_key: for the subsamples. By default a fixed one.
    """

    def __init__(
        self,
        alignment: Alignment,
        dates: TipDates,
        become_uninfectious_rate: float,
        *,
        clock_rate: float | None = None,
        num_epochs: int = 20,
        change_times: ArrayLike | None = None,
        subsample_size: int = 200,
        rng_key: Array | None = None,
    ) -> None:
        from numpyro_phylo.pruning.forest import stacked  # Loads Numba.

        require_x64()
        dates = dates if isinstance(dates, TipDates) else TipDates.from_mapping(dates)
        self.dates = dates = dates.select_taxa(alignment.taxa)
        self._oldest = dates.present - dates.midpoints.min()
        if len(alignment.taxa) < _SMALLEST or not np.ptp(dates.midpoints):
            raise InputError(f"VBSKY needs at least {_SMALLEST} taxa, with dates that differ.")
        if not _SMALLEST <= subsample_size <= _LARGEST or num_epochs < 1:
            raise ValueError(
                f"subsample_size must be from {_SMALLEST} to {_LARGEST:,} and num_epochs at least "
                f"1, found {subsample_size} and {num_epochs}."
            )
        if change_times is None:
            change_times = np.linspace(0, self._oldest, num_epochs + 1)[1:] * (1 + 1e-9)
        #: The heights between epochs, from the latest date backwards.
        self.change_times = checked_change_times(np.ravel(change_times), np.size(change_times) + 1)
        self._check_height("change_times", self.change_times.max(initial=0.0), 0.0)
        self._rate = _number("become_uninfectious_rate", become_uninfectious_rate)
        self._clock_rate = None if clock_rate is None else _number("clock_rate", clock_rate)

        rng = np.random.default_rng(0 if rng_key is None else np.asarray(random.key_data(rng_key)))
        found = subsamples_of(rng, alignment, dates, subsample_size, self._clock_rate)
        if math.isnan(found.clock_rate):
            raise InputError(
                f"Distances in {alignment.source} do not clearly grow with {dates.source}, so they "
                "cannot give a clock rate. Pass clock_rate."
            )
        self.subsamples = found
        self._data = stacked(found.parents, [each.patterns for each in found.alignments])
        self._freqs = np.maximum(found.alignments[0].frequencies(), 1e-3)
        #: A height a little above the first guesses at the roots.
        self.likely_origin = 1.05 * max(found.heights.max(), self._oldest)
        # Any taxa will do for a prior that is only asked about heights.
        self._tips = TipDates(found.alignments[0].taxa, np.zeros(found.size))
        self.centres = np.asarray(jax.jit(self._first_coordinates)())

    def __call__(self) -> None:
        size = len(self.change_times) + 1
        log_r = numpyro.sample("log_R", _random_walk(0.0, 1.0, _STEP_IN_R, size))
        logits = numpyro.sample("logit_sampling", _random_walk(-4.0, 3.0, _STEP_IN_SAMPLING, size))
        lead = self.likely_origin - self._oldest
        origin = self._oldest + numpyro.sample("lead", dist.LogNormal(np.log(lead), 1.0))
        rate = self._clock_rate or numpyro.sample(
            "clock_rate", dist.LogNormal(np.log(self.subsamples.clock_rate), 1.0)
        )
        freqs = self._freqs / self._freqs.sum()
        substitution: Any = F81(freqs)
        if len(freqs) == 4:
            substitution = HKY(numpyro.sample("kappa", dist.LogNormal(1.0, 1.25)), freqs)
        self.observe(
            numpyro.deterministic("R", jnp.exp(log_r)),
            numpyro.deterministic("sampling_proportion", nn.sigmoid(logits)),
            numpyro.deterministic("origin", origin),
            substitution,
            rate,
        )

    def observe(
        self,
        reproduction_number: ArrayLike,
        sampling_proportion: ArrayLike,
        origin: ArrayLike,
        substitution: SubstitutionModel,
        clock_rate: ArrayLike,
        site_rates: SiteRates | None = None,
    ) -> None:
        """In a model, sample the heights of all the trees, and observe the alignment.

        :param sampling_proportion: the share of infections that are in the whole alignment. Like
            the reproduction number, it is one number or one for each epoch.
        :param origin: the height of the first infection, above that of the oldest tip.
        """
        from numpyro_phylo.pruning.forest import log_likelihood

        found = self.subsamples
        if substitution.num_states != len(self._freqs) or substitution.batch_shape:
            raise ValueError(f"Expected one substitution model, with {len(self._freqs)} states.")
        self._check_height("origin", origin, self._oldest)
        for name, value in ("R", reproduction_number), ("the proportion", sampling_proportion):
            if np.shape(value) not in ((), (size := len(self.change_times) + 1,)):
                raise ValueError(
                    f"Expected {name} to be one number or {size}, one for each epoch, found shape "
                    f"{np.shape(value)}."
                )
        # A random part of the samples is what a lower sampling proportion would have given.
        share = proportion("sampling_proportion", sampling_proportion)
        prior = self._prior(reproduction_number, share * found.size / len(self.dates.taxa), origin)

        def of_tree(x: Array, parent: Array, tips: Array) -> tuple[Array, Array]:
            heights, log_jacobian = HeightCoordinates(prior, parent, tips).heights(x)
            log_prob = prior.heights_log_prob(tips, heights[len(tips) :]) + log_jacobian
            return jnp.maximum(heights[parent[:-1]] - heights[:-1], 0.0), log_prob

        start = dist.Normal(0, 0.01).expand(self.centres.shape).to_event(2)
        x = self.centres + numpyro.sample(HEIGHTS, start.mask(False))
        tips = found.heights[:, : found.size]
        lengths, log_probs = jax.jit(jax.vmap(of_tree))(x, found.parents, tips)
        numpyro.factor("trees", log_probs.sum())
        rates, weights = checked_categories(site_rates or EqualRates())
        times = (lengths * single("clock_rate", positive("clock_rate", clock_rate))).reshape(-1, 1)
        matrices = checked_transitions(substitution, times * rates)
        matrices = matrices.reshape(*lengths.shape, *matrices.shape[1:])
        process = Process(matrices, substitution.freqs, weights)
        numpyro.factor("alignment", log_likelihood(process, self._data))

    def guide(self, model: Any = None) -> Any:
        """Independent normals, which start near the estimated trees.

        :param model: one of your own that calls `observe`.
        """
        start = init_to_median(num_samples=200)
        return AutoNormal(model or self, init_loc_fn=start, init_scale=0.02)

    def _check_height(self, name: str, height: Any, lowest: float) -> None:
        """A value that is near the latest date, and far above the oldest tip, is surely a date."""
        if is_concrete(height):
            is_date = abs(height - self.dates.present) < 0.1 * (height - self._oldest)
            if height < lowest or (is_date and height > 20 * self._oldest):
                raise ValueError(
                    f"{name} is measured back from the latest date, {self.dates.present:g}, and "
                    f"the oldest tip is at {self._oldest:g}. Found {height:g}."
                )

    def _prior(self, number: Any, share: Any, origin: Any) -> BirthDeathSkyline:
        return BirthDeathSkyline(self._tips, number, self._rate, share, origin, self.change_times)

    def _first_coordinates(self) -> Array:
        found, prior = self.subsamples, self._prior(1.0, 0.5, self.likely_origin)

        def of_tree(parent: Any, heights: Any) -> Array:
            return HeightCoordinates(prior, parent, heights[: found.size]).of(heights)

        return jax.vmap(of_tree)(found.parents, found.heights)


def _number(name: str, value: Any) -> float:
    return float(single(name, positive(name, value)))


def _random_walk(first: float, first_scale: float, step: float, size: int) -> Any:
    steps = np.minimum.outer(np.arange(size), np.arange(size))
    return dist.MultivariateNormal(np.full(size, first), first_scale**2 + step**2 * steps)
