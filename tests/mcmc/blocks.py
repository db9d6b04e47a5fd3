"""Chains of compiled blocks on their own, with no NUTS and no correction to hide a fault."""

from functools import cache

import jax
import numpy as np
from jax import random

from numpyro_phylo.mcmc.state import Tally
from numpyro_phylo.mcmc.tour.block import Plan, run_block
from numpyro_phylo.mcmc.tour.guide import empty_guide
from numpyro_phylo.mcmc.tour.guided_regraft import CladeGuidedRegraft
from numpyro_phylo.mcmc.tour.interchange import Interchange
from numpyro_phylo.mcmc.tour.jump import StickyJump
from numpyro_phylo.mcmc.tour.length import LengthStep
from numpyro_phylo.mcmc.tour.packing import pack
from numpyro_phylo.mcmc.tour.regraft import GibbsRegraft
from numpyro_phylo.mcmc.tour.stretch import Stretch
from numpyro_phylo.target.model import Model
from numpyro_phylo.target.priors import length_table
from numpyro_phylo.target.surrogate import find_partitions

NAMES = "length", "interchange", "regraft", "guided", "jump", "stretch"


def plan(num_steps, step_size=0.25, radius=100, is_learning=False, num_scouts=0, **rates):
    moves = LengthStep(), Interchange(), GibbsRegraft(radius), CladeGuidedRegraft(radius)
    rates = np.array([rates.pop(name, 0.0) for name in NAMES], float)
    return Plan(
        (*moves, StickyJump(), Stretch()), rates, num_steps, step_size, is_learning, num_scouts
    )


class BlockChain:
    def __init__(self, model):
        trace = Model(model, (), {}).trace_with(random.key(0), lambda site: None)
        self.start = trace["tree"]["value"]
        data = pack(find_partitions(trace, "tree"), len(self.start.taxa))
        self._surrogate, self.packed = (length_table(trace["tree"]), *data), data[0]
        self.guide = empty_guide(len(self.start.taxa))

    @cache  # noqa: B019
    def _compiled(self, num_blocks):
        @jax.jit
        def run(plan, start, guide):
            def step(carry, seed):
                tree, gain, *rest = run_block(seed, carry[0], plan, self._surrogate, *carry[1:])
                return (tree, *rest), (tree, gain)

            seeds = random.bits(random.key(1), (num_blocks,), np.uint64)
            return jax.lax.scan(step, (start, guide, Tally(*np.zeros((5, len(NAMES))))), seeds)

        return run

    def run(self, num_blocks, plan):
        """The tree after each block, each block's gain, and how often each move was accepted."""
        (_, self.guide, tally), (trees, gains) = self._compiled(num_blocks)(
            plan, self.start, self.guide
        )
        return trees, gains, dict(zip(NAMES, np.asarray(tally.accepted), strict=True))

    def learn(self, num_steps, step_size=0.25, noise=0.0):
        """With noise, the guide is wrong enough that a wrong Hastings ratio shows."""
        learning = plan(num_steps, step_size, 3, True, 1, length=1, interchange=1, regraft=0.3)
        self.start = self.run(10, learning)[0][-1]
        rng, guide = np.random.default_rng(0), self.guide

        def noisy(values, scale):
            return (values * np.exp(rng.normal(0, scale * noise, values.shape))).astype(
                values.dtype
            )

        self.guide = guide._replace(
            shifts=guide.shifts
            + rng.normal(0, 0.05 * noise, guide.shifts.shape).astype(np.float32),
            weights=noisy(guide.weights, 0.7),
            variances=noisy(guide.variances, 0.5),
            log_total=guide.log_total * (1 + 0.3 * noise) + np.array([0.1 * noise, 0]),
            clade_counts=noisy(guide.clade_counts, 1.0),
        )
        return self
