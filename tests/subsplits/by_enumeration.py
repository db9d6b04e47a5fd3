"""Clade distributions straight from their definitions, on trees as nested sets."""

import functools
import itertools
import math
from collections import Counter

import numpyro_phylo as phylo


def join(one, other):
    return frozenset([one, other])


@functools.cache
def clade(tree):
    return frozenset([tree]) if isinstance(tree, str) else frozenset().union(*map(clade, tree))


def forks(tree, sister=None):
    """Each subtree that divides, with its sister's clade."""
    if not isinstance(tree, str):
        yield tree, sister
        for child, other in itertools.permutations(tree):
            yield from forks(child, clade(other))


def grafts(tree, taxon):
    yield join(tree, taxon)
    if not isinstance(tree, str):
        for child, other in itertools.permutations(tree):
            yield from (join(new, other) for new in grafts(child, taxon))


@functools.cache
def all_trees(taxa, rooted):
    """Unrooted trees have their root beside the first taxon."""
    if len(taxa) == 1:
        return list(taxa)
    rest = all_trees(taxa[1:], True)
    if rooted:
        return [new for tree in rest for new in grafts(tree, taxa[0])]
    return [join(taxa[0], tree) for tree in rest]


@functools.cache
def rootings(tree):
    def at_and_below(near, far):
        yield join(near, far)
        if not isinstance(near, str):
            for child, other in itertools.permutations(near):
                yield from at_and_below(child, join(other, far))

    return list({new for pair in itertools.permutations(tree) for new in at_and_below(*pair)})


def newick(tree):
    return tree if isinstance(tree, str) else "(" + ",".join(sorted(map(newick, tree))) + ")"


def as_trees(trees):
    return phylo.stack_trees(phylo.parse_newick(newick(tree) + ";") for tree in trees)


@functools.cache
def choices(tree, by_sister):
    return [
        ((clade(fork), sister if by_sister else None), frozenset(map(clade, fork)))
        for fork, sister in forks(tree)
    ]


def conditional(weighted, by_sister):
    """The probability of a rooted tree, from the frequency of each choice in its context."""
    made, reached = Counter(), Counter()
    for tree, weight in weighted:
        for context, subsplit in choices(tree, by_sister):
            made[context, subsplit] += weight
            reached[context] += weight
    return lambda tree: math.prod(
        made[choice] and made[choice] / reached[choice[0]] for choice in choices(tree, by_sister)
    )


def probabilities(weighted, everything, estimator, rooted, alpha=0.0, num_steps=0):
    """The probability of each of all the trees, from (tree, weight) with weights that sum to 1."""
    if estimator == "ccd0":
        seen = Counter()
        for tree, weight in weighted:
            seen.update({clade(fork): weight for fork, _ in forks(tree)})
        scores = [math.prod(seen[clade(fork)] for fork, _ in forks(tree)) for tree in everything]
        total = sum(scores)
        return [score / total for score in scores]
    if rooted or estimator in ("ccd1", "ccd2"):
        return list(map(conditional(weighted, estimator != "ccd1"), everything))

    average = [(r, w / len(rootings(tree))) for tree, w in weighted for r in rootings(tree)]
    of_rooted = conditional(average, True)
    for _ in range(num_steps):
        expected = [
            (r, weight * of_rooted(r) / sum(map(of_rooted, rootings(tree))))
            for tree, weight in weighted
            for r in rootings(tree)
        ]
        of_rooted = conditional(expected + [(r, alpha * w) for r, w in average], True)
    return [sum(map(of_rooted, rootings(tree))) for tree in everything]


def clades(tree):
    return {clade(fork) for fork, _ in forks(tree)} - {clade(tree)}


def splits(tree):
    taxa = clade(tree)
    sides = {taxa - side if min(taxa) in side else side for side in clades(tree)}
    return {side for side in sides if 1 < len(side) < len(taxa) - 1}
