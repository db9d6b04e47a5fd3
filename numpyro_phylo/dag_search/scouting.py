"""Finding peaks to search from, with the sampler's tree moves and nothing else to compile."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, random
from numpyro.distributions import Exponential

from numpyro_phylo.dag_pruning.graph import Subsplit, subsplit
from numpyro_phylo.dag_pruning.inputs import Problem
from numpyro_phylo.distributions.uniform_tree import UniformTree
from numpyro_phylo.mcmc import tuning
from numpyro_phylo.mcmc.first_trees import any_tree
from numpyro_phylo.mcmc.moves import MoveSet
from numpyro_phylo.mcmc.parsimony import parsimony_tree
from numpyro_phylo.mcmc.state import Tally
from numpyro_phylo.mcmc.tour.block import Plan, run_block
from numpyro_phylo.mcmc.tour.clades import taxon_keys
from numpyro_phylo.mcmc.tour.guide import empty_guide
from numpyro_phylo.mcmc.tour.packing import pack
from numpyro_phylo.mcmc.tree_update import information
from numpyro_phylo.pruning.evolution import Evolution
from numpyro_phylo.target.priors import length_table
from numpyro_phylo.target.surrogate import Partition
from numpyro_phylo.trees.tree import Tree

# The likelihood is raised to this power, so that low peaks are visited too.
_POWER, _PRIOR_MEAN = 0.5, 0.1
_SETTLING_SWEEPS, _SWEEPS_PER_SCOUT = 50, 5
# Nearly all the work is in the kernels, so optimising the rest would only delay the start.
_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


class Scouting:
    """A heated chain from a parsimony tree, which sends out scouts as warm-up does."""

    def __init__(self, rng_key: Array, taxa: tuple[str, ...], problem: Problem) -> None:
        prior = UniformTree(taxa, Exponential(1 / _PRIOR_MEAN))
        site: Any = {"fn": prior, "scale": None, "kwargs": {}}
        evolution = Evolution(any_tree(site), problem.substitution, problem.site_rates, np.ones(1))
        weights = _POWER * np.bincount(problem.patterns.pattern_of_site)
        partitions = [Partition(evolution, problem.patterns, weights)]
        steps, per_length = MoveSet(None, False).steps, information(partitions, _PRIOR_MEAN)
        packed, moves = pack(partitions, len(taxa)), tuple(step.settings for step in steps)

        def start(rng_key: Array) -> tuple[Any, Any]:
            parent, changes = parsimony_tree(rng_key, partitions, np.zeros((len(taxa), 0), bool))
            tree = Tree(parent, (changes + 0.5) / per_length, taxa)
            return (tree, empty_guide(len(taxa)), Tally.empty(len(steps))), length_table(site)

        def advance(state: Any, table: Any, seed: Array, sweeps: int, scouts: int) -> Any:
            tree, guide, tally = state
            rates, size = tuning.adapted_rates(steps, tally), tuning.steps_in_sweep(len(taxa))
            plan = Plan(moves, rates, sweeps * size, per_length**-0.5, scouts > 0, scouts)
            tree, _, guide, tally = run_block(seed, tree, plan, (table, *packed), guide, tally)
            return tree, guide, tally

        self._state, self._table = _jit(start)(rng_key)
        self._advance = _jit(advance)
        self._rng = np.random.default_rng(np.asarray(random.key_data(rng_key)))

    @property
    def tree(self) -> Tree:
        return jax.device_get(self._state[0])

    def run(self, num_scouts: int) -> Iterator[None]:
        """Yield after each scout."""
        self._step(_SETTLING_SWEEPS, 0)
        for _ in range(num_scouts):
            self._step(_SWEEPS_PER_SCOUT, 1)
            yield

    def subsplits(self) -> list[tuple[Subsplit, float]]:
        """Those that the guide holds, with their counts, the most often seen first."""
        guide, keys = jax.device_get(self._state[1]), taxon_keys(len(self.tree.taxa)).tolist()
        with_part, found = defaultdict(list), {}
        for slot in np.flatnonzero(guide.division_counts).tolist():
            whole, part = int(guide.divided[slot]), int(guide.first_parts[slot])
            with_part[part].append((whole, slot))
            with_part[whole ^ part].append((whole, slot))
        # The guide has only keys. A clade's taxa are known once those of two parts of it are.
        clades = {key: 1 << taxon for taxon, key in enumerate(keys)}
        for part in keys:
            for whole, slot in with_part[part]:
                if (rest := clades.get(whole ^ part)) is not None:
                    found[subsplit(clades[part], rest)] = guide.division_counts[slot]
                    if whole not in clades:
                        clades[whole] = clades[part] + rest
                        keys.append(whole)
        return sorted(found.items(), key=lambda item: -item[1])

    def _step(self, sweeps: int, scouts: int) -> None:
        seed = self._rng.integers(2**64, dtype=np.uint64)
        state = self._advance(self._state, self._table, seed, sweeps, scouts)
        self._state = jax.block_until_ready(state)
