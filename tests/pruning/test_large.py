"""The sparse form, threads, devices and the levels of a GPU all give what the dense form does."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from numpyro_phylo.compiled import ffi
from numpyro_phylo.data.alphabet import default_alphabet
from numpyro_phylo.pruning.likelihood import Engine, is_sparse, site_log_likelihoods
from tests import reference
from tests.reference import FREQS, RATES, outbreak, random_alignment, tree_of, with_lengths

MODEL = phylo.GTR(RATES, FREQS), phylo.InvariantSites(0.2, phylo.GammaRates(0.7, 2))
MESH = jax.make_mesh((jax.device_count(),), ("sites",))
ENGINES = {
    "sparse": Engine("sparse"),
    "threads": Engine("dense", 3),
    "sparse on devices": Engine.checked("sparse", None, MESH),
    "levels": Engine.checked("jax", None, MESH),
}


def differentiated(engine, patterns):
    """Each site's value, and the derivatives of a weighted sum in every number of the process."""
    weights = np.linspace(-1, 2, len(patterns.pattern_of_site))

    @jax.jit
    def run(process, parent):
        values, pull = jax.vjp(lambda x: site_log_likelihoods(x, parent, patterns, engine), process)
        return values, *pull(weights)[0]

    def of_model(tree, substitution, rates=None):
        return jax.device_get(
            run(*phylo.PhyloCTMC(tree, substitution, 1, rates).evolution.process())
        )

    return of_model


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=1e-8, atol=1e-10 * abs(other[np.isfinite(other)]).max())


@pytest.mark.parametrize("name", ENGINES)
def test_any_topology_and_lengths(name):
    start, alignment = outbreak(np.random.default_rng(0), 30, 900, 3.0)
    ours, dense = (differentiated(x, alignment.patterns) for x in (ENGINES[name], Engine("dense")))
    assert_allclose(ours(start, *MODEL)[0], reference.prune_in_logs(start, alignment, *MODEL))

    @given(st.integers(0, 2**32), st.sampled_from([1e-60, 1e-4, 0.5]))
    def check(seed, scale):
        """The shortest lengths make the sparse form leave some patterns to the dense one."""
        rng = np.random.default_rng(seed)
        tree = reference.random_tree(rng, 30, (2, 2, 2, 3, 6))
        # Unused nodes fill a batch, and here give all trees one shape.
        tree = phylo.stack_trees([tree, reference.random_tree(rng, 30)])
        lengths = scale * tree.branch_lengths[0]
        lengths[rng.integers(30)] *= scale < 1e-9  # Beside those, a slope at zero overflows.
        tree = phylo.Tree(tree.parent[0], lengths, tree.taxa)
        assert_same(ours(tree, *MODEL), dense(tree, *MODEL))

    check()


@pytest.mark.parametrize(("name", "num_states"), [("sparse", 2), ("levels", 5)])
def test_a_polytomy_that_underflows_and_other_numbers_of_states(name, num_states):
    tree, model = tree_of([1500] * 1500 + [-1], 1500), phylo.Mk(num_states)
    patterns = random_alignment(tree.taxa, 5, default_alphabet(num_states)).patterns
    assert_same(
        *(differentiated(x, patterns)(tree, model) for x in (ENGINES[name], Engine("dense")))
    )


def test_the_data_choose_the_form():
    tree, alignment = outbreak(np.random.default_rng(1), 200, 2000)
    varied = random_alignment(tree.taxa, 200)
    assert is_sparse(alignment.patterns, None) and not is_sparse(varied.patterns, None)
    shuffled = phylo.Alignment(tree.taxa, np.asarray(alignment)[::-1])
    assert (shuffled.patterns.codes == alignment.patterns.codes).all()
    found = phylo.PhyloCTMC(tree, MODEL[0], 2000).log_prob(shuffled)
    assert_allclose(found[::-1], reference.prune_in_logs(tree, alignment, MODEL[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_threads": 0}, "at least 1"),
        ({"mesh": jax.make_mesh((1,), ("x",))}, "axis 'sites'"),
        ({"backend": "sparse"}, "up to 4 states"),
    ],
)
def test_refusals(options, message):
    tree = reference.quartet()
    with pytest.raises(ValueError, match=message):
        phylo.PhyloCTMC(tree, phylo.Mk(5), 3, **options).log_prob(np.zeros((3, 4), int))


def test_kernels_are_called_back_from_another_platform(monkeypatch):
    tree, alignment = outbreak(np.random.default_rng(2), 12, 300)
    expected = differentiated(Engine("dense"), alignment.patterns)(tree, *MODEL)
    monkeypatch.setattr(ffi, "on_cpu", lambda: False)
    assert_same(differentiated(Engine("dense", 2), alignment.patterns)(tree, *MODEL), expected)


def test_partials_are_the_likelihoods_of_subtrees():
    tree, rates = tree_of([4, 4, 5, 6, 5, 6, -1], 4), phylo.GammaRates(0.7, 2)
    alignment = random_alignment(tree.taxa, 7)

    def partials(lengths):
        return phylo.PhyloCTMC(with_lengths(tree, lengths), MODEL[0], 7, rates).partials(alignment)

    vectors, log_scales = partials(tree.branch_lengths)
    assert vectors.shape == (7, 7, 2, 4)
    assert_allclose(vectors.max(axis=-1), 1)
    assert (vectors[:, :4, 0] == phylo.DNA.allowed[np.asarray(alignment)]).all()
    below = phylo.Tree(np.array([3, 3, 4, 4, -1]), tree.branch_lengths[[0, 1, 2, 4]], tree.taxa[:3])
    for node, part in (6, tree), (5, below):
        found = (vectors[:, node] @ FREQS * np.exp(log_scales[:, node])).mean(axis=1)
        case = part, alignment.select_taxa(part.taxa), MODEL[0], rates
        assert_allclose(np.log(found), reference.sum_over_ancestors(*case))
    reference.assert_gradient(lambda x: sum((y**2).sum() for y in partials(x)), tree.branch_lengths)
