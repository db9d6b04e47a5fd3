"""`TreeNUTS` from draws that are already near the posterior."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, random

from numpyro_phylo.mcmc.chains import count
from numpyro_phylo.mcmc.start import Wishes
from numpyro_phylo.mcmc.tree_nuts import TreeNUTS
from numpyro_phylo.target.model import Values
from numpyro_phylo.trees.tree import trees_among


class FromDraws(TreeNUTS):
    """Each chain starts from a random one of the draws. Sites that they lack start as usual.

    :param model: a model, or a `TreeNUTS` whose options are kept.
    :param draws: with trees that are numbered as the model's are.
    :param show_peaks: whether they come from an earlier posterior. Jumps then learn their trees,
        and warm-up has no need to anneal or to search far.
    """

    def __init__(
        self, model: Callable[..., Any] | TreeNUTS, draws: Values, show_peaks: bool = False
    ) -> None:
        kernel = model if isinstance(model, TreeNUTS) else TreeNUTS(model)
        self.__dict__.update(kernel.__getstate__())
        self.draws, self._lessons = draws, trees_among(draws) if show_peaks else {}

    def _wishes(self, rng_key: Array, init_params: Values) -> Wishes:
        index = random.randint(rng_key, (), 0, count(self.draws))
        draw = jax.tree.map(lambda x: jnp.asarray(x)[index], self.draws)
        return Wishes(self._strategy, trees_among(draw), {}, draw)
