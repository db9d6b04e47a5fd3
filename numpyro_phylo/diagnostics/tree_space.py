"""A map of the topologies that chains visit (Hillis, Heath and St. John 2005)."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from numpyro_phylo.diagnostics.distances import differences_from_majority
from numpyro_phylo.diagnostics.posterior import Posterior


class TreeSpace(NamedTuple):
    points: np.ndarray  # (chains, draws, 2)
    shares: np.ndarray  # Of the variation, for each axis.


def tree_space(posterior: Posterior, num_trees: int) -> TreeSpace:
    """Classical scaling of about so many draws in all.

    A squared distance stands for a Robinson-Foulds distance, which makes no eigenvalue negative.
    """
    num_chains, num_draws = posterior.shape
    picked = np.linspace(0, num_draws - 1, min(max(num_trees // num_chains, 2), num_draws))
    rows = (np.arange(num_chains)[:, None] * num_draws + picked.astype(int)).ravel()
    marks = differences_from_majority(posterior.splits(), rows).astype(float)
    products = (marks @ marks.T).toarray()
    products += products.mean() - products.mean(axis=0) - products.mean(axis=1, keepdims=True)
    total, products = products.trace(), np.pad(products, (0, 1))  # Even one tree gets two axes.
    values, vectors = linalg.eigh(products, subset_by_index=(len(rows) - 1, len(rows)))
    values, vectors = values[::-1].clip(0), vectors[:-1, ::-1]
    points = (vectors * np.sqrt(values)).reshape(num_chains, -1, 2)
    return TreeSpace(points, values / total if total > 1e-9 else np.zeros(2))
