"""Slow, readable versions of the likelihood, and what the tests need to compare with them."""

import itertools

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import linalg, stats

import numpyro_phylo as phylo

BACKENDS = ["compiled", "jax"]
FREQS = np.array([0.1, 0.2, 0.3, 0.4])
RATES = np.array([1.3, 4.1, 0.7, 0.9, 5.2, 1.0])


def names(num_taxa):
    return tuple(f"t{i}" for i in range(num_taxa))


def tree_of(parent, num_taxa, seed=0):
    lengths = np.random.default_rng(seed).uniform(0.02, 0.4, len(parent) - 1)
    return phylo.Tree(np.array(parent, np.int32), lengths, names(num_taxa))


def quartet():
    return tree_of([5, 5, 4, 4, 5, -1], 4)


def with_lengths(tree, lengths):
    return phylo.Tree(tree.parent, lengths, tree.taxa)


def random_tree(rng, num_taxa, group_sizes=(2,)):
    """A rooted tree whose inner nodes have these numbers of children, and are in no order."""
    parent, waiting = [-1] * num_taxa, list(range(num_taxa))
    while len(waiting) > 1:
        rng.shuffle(waiting)
        for _ in range(min(rng.choice(group_sizes), len(waiting))):
            parent[waiting.pop()] = len(parent)
        waiting.append(len(parent))
        parent.append(-1)
    root = len(parent) - 1
    new = np.r_[:num_taxa, rng.permutation(np.arange(num_taxa, root)), root, -1]
    return tree_of(new[parent][np.argsort(new[:-1])], num_taxa, rng.integers(1000))


def random_alignment(taxa, num_sites, alphabet=phylo.DNA, seed=0):
    """Any code of the alphabet in a fifth of the cells, and some repeated sites."""
    rng, shape = np.random.default_rng(seed), (num_sites, len(taxa))
    codes = np.where(
        rng.random(shape) < 0.2,
        rng.integers(len(alphabet.symbols), size=shape),
        rng.integers(alphabet.num_states, size=shape),
    )
    codes[::4] = codes[0]
    codes[1::5] = 1
    return phylo.Alignment(taxa, codes, alphabet)


def lineages(tree):
    """For each node, itself and all nodes above it."""
    paths = [[node] for node in range(tree.num_nodes)]
    for path in paths:
        while tree.parent[path[-1]] >= 0:
            path.append(int(tree.parent[path[-1]]))
    return paths


def splits(tree):
    """The length of each split, named by its side without the first taxon in the alphabet."""
    paths, lengths = lineages(tree), {}
    for node in range(tree.num_branches):
        below = {name for name, path in zip(tree.taxa, paths, strict=False) if node in path}
        side = frozenset(set(tree.taxa) - below if min(tree.taxa) in below else below)
        if side:
            lengths[side] = lengths.get(side, 0.0) + float(tree.branch_lengths[node])
    return lengths


def clades(tree):
    """The node above each set of taxa that has one."""
    paths = list(zip(tree.taxa, lineages(tree), strict=False))
    return {
        frozenset(x for x, path in paths if node in path): node for node in range(tree.num_nodes)
    }


def sticky_chain(rng, trees, num_draws, keep):
    """Keep the tree with this probability, or else draw another."""
    fresh = rng.integers(len(trees), size=num_draws)
    return trees[fresh[(rng.random(num_draws) > keep).cumsum() - 1]]


def reversible_matrix(exchangeabilities, freqs):
    matrix = exchangeabilities * freqs
    np.fill_diagonal(matrix, 0.0)
    np.fill_diagonal(matrix, -matrix.sum(axis=1))
    return matrix / -(freqs @ matrix.diagonal())


def _inputs(tree, alignment, substitution, site_rates):
    """Each tip's allowed states, the categories' weights, and a matrix for each branch of each."""
    rates, weights = site_rates.categories() if site_rates else (np.ones(1), np.ones(1))
    tips = alignment.alphabet.allowed[np.asarray(alignment.select_taxa(tree.taxa)).T]
    times = np.multiply.outer(np.asarray(tree.branch_lengths), rates)
    distinct, index = np.unique(times, return_inverse=True)
    matrices = linalg.expm(distinct[:, None, None] * np.asarray(substitution.rate_matrix()))
    return tips, weights, matrices[index]


def sum_over_ancestors(tree, alignment, substitution, site_rates=None):
    """Each site's log likelihood, as a sum over every state of every inner node."""
    tips, weights, matrices = _inputs(tree, alignment, substitution, site_rates)
    num_taxa, total = len(tips), 0.0
    inner = range(min(num_taxa, tree.num_branches), tree.num_nodes)  # Two taxa: the root is a tip.
    for states in itertools.product(range(substitution.num_states), repeat=len(inner)):
        state = dict(zip(inner, states, strict=True))
        term = substitution.freqs[states[-1]] * weights[:, None]
        if tree.num_nodes == 2:
            term = term * tips[1, :, states[-1]]
        for node, above in enumerate(tree.parent[:-1].tolist()):
            row = matrices[node, :, state[above]]
            term = term * (row @ tips[node].T if node < num_taxa else row[:, [state[node]]])
        total = total + term.sum(axis=0)
    with np.errstate(divide="ignore"):
        return np.log(total)


def prune_in_logs(tree, alignment, substitution, site_rates=None):
    """Felsenstein's algorithm on logarithms, which cannot underflow."""
    tips, weights, matrices = _inputs(tree, alignment, substitution, site_rates)
    with np.errstate(divide="ignore"):
        tips, weights, matrices = np.log(1.0 * tips), np.log(weights), np.log(abs(matrices))
    children = [[] for _ in range(tree.num_nodes)]
    for node, above in enumerate(tree.parent[:-1].tolist()):
        children[above].append(node)
    downwards = [tree.num_branches]
    for node in downwards:
        downwards += children[node]
    partials = np.zeros((tree.num_nodes, len(weights), *tips.shape[1:]))
    partials[: len(tips)] = tips[:, None]
    for node in downwards[:0:-1]:
        terms = matrices[node][:, None] + partials[node][:, :, None]
        partials[tree.parent[node]] += np.logaddexp.reduce(terms, axis=-1)
    by_category = np.logaddexp.reduce(partials[-1] + np.log(substitution.freqs), axis=-1)
    return np.logaddexp.reduce(by_category + weights[:, None], axis=0)


def finite_differences(function, point, step=1e-6):
    """The derivative of a function of a vector, with the vector's axis last."""
    point = np.asarray(point)
    steps = step * np.eye(len(point))
    columns = [(function(point + h) - function(point - h)) / (2 * step) for h in steps]
    return np.stack(columns, axis=-1)


def assert_gradient(function, parameters):
    """Compare reverse mode with finite differences, in every entry of a pytree."""
    point, unravel = ravel_pytree(parameters)
    both = jax.jit(jax.value_and_grad(lambda x: function(unravel(x))))
    expected = finite_differences(lambda x: float(both(x)[0]), point)
    assert np.isfinite(expected).all() and abs(expected).max() > 1e-2
    np.testing.assert_allclose(both(np.asarray(point))[1], expected, rtol=1e-5, atol=1e-6)


def assert_frequencies(counts, probabilities):
    """A chi-squared test, with the rare outcomes pooled."""
    np.testing.assert_allclose(np.sum(probabilities), 1, rtol=1e-9)
    expected = np.sum(counts) * np.asarray(probabilities)
    cell = np.where(expected < 5, expected.argmax(), np.arange(len(expected)))
    counts, expected = np.bincount(cell, counts), np.bincount(cell, expected)
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-4


def outbreak(rng, num_taxa, num_sites, changes=0.5):
    """An unrooted tree with few changes, and sequences on it with runs of missing data."""
    tree = phylo.unrooted(random_tree(rng, num_taxa), binary=True)
    tree = with_lengths(tree, rng.exponential(changes / num_sites, tree.num_branches))
    sites = phylo.PhyloCTMC(tree, phylo.HKY(4.0, FREQS), num_sites)
    codes = np.array(sites.sample(jax.random.key(rng.integers(1000))))
    for start in rng.integers(num_sites, size=num_taxa // 3):
        codes[start : start + rng.integers(40), rng.integers(num_taxa)] = rng.choice([4, 4, 4, 9])
    return tree, phylo.Alignment(tree.taxa, codes)
