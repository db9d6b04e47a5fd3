"""Kingman's coalescent, with serial samples and a changing population."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from jax.typing import ArrayLike

from numpyro_phylo.distributions.time_tree_distribution import (
    HeightTerms,
    TimeTreeDistribution,
    Tips,
)
from numpyro_phylo.populations.curves import ConstantSize, PopulationCurve, Skyline, as_curve
from numpyro_phylo.populations.numerics import solve_increasing


class Coalescent(TimeTreeDistribution):
    """Back in time, each pair of lineages meets at the rate one over the population size.

    The density is given the dates of the tips. An uncertain date is uniform over its range.

    :param tips: a `TipDates`, or as `TimeTreeDistribution` describes.
    :param pop_size: a number, a curve such as `Skygrid`, or a smooth JAX function of one height.

    >>> tree = Coalescent({"a": 2020.0, "b": 2021.5, "c": 2022.0}, 1.0).sample(random.key(0))
    >>> bool(tree.root_date < 2020)
    True
    """

    pytree_data_fields = ("curve",)

    def __init__(
        self,
        tips: Tips,
        pop_size: ArrayLike | PopulationCurve | Callable[[Array], Array],
        *,
        validate_args: bool | None = None,
    ) -> None:
        pop_size = as_curve(pop_size)
        if pop_size.batch_shape:
            raise ValueError(
                f"pop_size must be one number or one curve, found shape {pop_size.batch_shape}. "
                "For sizes through time, use Skygrid, Skyline or PiecewiseLinear."
            )
        self.curve = pop_size
        super().__init__(tips, validate_args=validate_args)

    def heights_log_prob(self, tips: Array, inner: Array) -> Array:
        heights = jnp.append(tips, inner)
        order = jnp.argsort(heights)
        heights, is_inner = heights[order], order >= len(tips)
        met = is_inner.cumsum()[:-1]
        lineages = jnp.arange(1, len(heights)) - 2 * met
        curve = self.curve.after(met, len(tips))
        # With one lineage the size does not matter, and may be zero.
        ends = jnp.where(lineages > 1, heights[1:], heights[:-1])
        waiting = lineages * (lineages - 1) / 2 * curve.intensity(heights[:-1], ends)
        meeting = jnp.where(is_inner[1:], curve.log_size(heights[1:]), 0.0)
        return self.uncertain_dates_log_prob - (waiting + meeting).sum()

    def sample_inner_heights(self, key: Array, tips: Array) -> Array:
        arrivals = jnp.append(jnp.sort(tips), jnp.inf)

        def next_event(state: tuple[Array, Array, Array], wait: Array) -> tuple[Any, Any]:
            height, arrived, met = state
            curve, lineages = self.curve.after(met, len(tips)), arrived - met
            target = jnp.where(lineages > 1, wait / (lineages * (lineages - 1) / 2), 0.0)
            meeting = height + solve_increasing(
                lambda x: curve.intensity(height, height + x), target
            )
            meets = (lineages > 1) & (meeting <= arrivals[arrived])
            height = jnp.where(meets, meeting, arrivals[arrived])
            return (height, arrived + ~meets, met + meets), jnp.where(meets, height, jnp.inf)

        waits = random.exponential(key, (2 * len(tips) - 2,))
        heights = lax.scan(next_event, (arrivals[0], jnp.array(1), jnp.array(0)), waits)[1]
        return jnp.sort(heights)[: len(tips) - 1]

    def height_terms(self, heights: Array) -> HeightTerms:
        curve = ConstantSize(1.0) if isinstance(self.curve, Skyline) else self.curve
        zeros, intensity = jnp.zeros_like(heights), curve.intensity(heights[:-1], heights[1:])
        return HeightTerms(-curve.log_size(heights), zeros, zeros, intensity)

    def pair_rates(self) -> Any:
        if not isinstance(self.curve, Skyline):
            return super().pair_rates()
        met = np.arange(len(self.taxa)).clip(max=len(self.taxa) - 2)
        return self.curve.after(met, len(self.taxa)).intensity(0.0, 1.0)

    def steps(self) -> tuple[Any, Any]:
        heights, jumps = self.curve.steps()
        return heights, -jumps
