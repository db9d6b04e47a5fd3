"""Each model against a rate matrix written from its definition, and SciPy's exponential."""

import itertools

import jax
import numpy as np
import pytest
from Bio.Seq import Seq
from numpy.testing import assert_allclose
from scipy import linalg

import numpyro_phylo as phylo
from tests.reference import FREQS, RATES, reversible_matrix
from validation.likelihood_peers import fixed_tree

TIMES = np.array([0.0, 1e-9, 0.01, 0.7, 40.0])
EQUAL = np.full(4, 0.25)


def nucleotides(ac=1, ag=1, at=1, cg=1, ct=1, gt=1):
    return np.array([[0, ac, ag, at], [ac, 0, cg, ct], [ag, cg, 0, gt], [at, ct, gt, 0]])


def codons(kappa, omega, by_position, table):
    """The exchangeabilities and the frequencies."""
    triplets = map("".join, itertools.product("ACGT", repeat=3))
    meaning = {x: y for x in triplets if (y := str(Seq(x).translate(table))) != "*"}

    def rate(one, other):
        changes = [{x, y} for x, y in zip(one, other, strict=True) if x != y]
        if len(changes) != 1:
            return 0.0
        by_base = kappa if changes[0] in ({"A", "G"}, {"C", "T"}) else 1.0
        return by_base * (1.0 if meaning[one] == meaning[other] else omega)

    freqs = np.array([by_position[range(3), list(map("ACGT".index, x))].prod() for x in meaning])
    return np.array([[rate(x, y) for y in meaning] for x in meaning]), freqs / freqs.sum()


F3X4 = np.stack([FREQS, FREQS[::-1], np.roll(FREQS, 1)])
MODELS = {
    "JC69": (phylo.JC69(), nucleotides(), EQUAL),
    "K80": (phylo.K80(3.0), nucleotides(ag=3, ct=3), EQUAL),
    "F81": (phylo.F81(FREQS), nucleotides(), FREQS),
    "HKY": (phylo.HKY(3.0, FREQS), nucleotides(ag=3, ct=3), FREQS),
    "TN93": (phylo.TN93(0.5, 6.0, FREQS), nucleotides(ag=0.5, ct=6), FREQS),
    "GTR": (phylo.GTR(RATES, FREQS), nucleotides(*RATES), FREQS),
    "GTR in two classes": (
        phylo.GTR([0, 1, 0, 0, 2, 0], FREQS),
        nucleotides(0, 1, 0, 0, 2, 0),
        FREQS,
    ),
    "Mk": (phylo.Mk(5), np.ones((5, 5)), np.full(5, 0.2)),
    "RateMatrix": (phylo.RateMatrix(nucleotides(*RATES) * FREQS), nucleotides(*RATES), FREQS),
    "GY94": (phylo.GY94(2.0, 0.3), *codons(2.0, 0.3, np.ones((3, 4)), 1)),
    "GY94, mitochondrial F3x4": (
        phylo.GY94(2.0, 0.3, phylo.codon_frequencies(F3X4, 2), genetic_code=2),
        *codons(2.0, 0.3, F3X4, 2),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_definition(name):
    model, exchangeabilities, freqs = MODELS[name]
    matrix = reversible_matrix(exchangeabilities, freqs)
    assert_allclose(model.freqs, freqs)
    assert_allclose(model.rate_matrix(), matrix)
    assert model.is_reversible()
    traced = jax.jit(lambda model: model.transition_matrices(TIMES))(model)
    for found in model.transition_matrices(TIMES), traced, model.spectrum().exponential(TIMES):
        assert_allclose(found, linalg.expm(TIMES[:, None, None] * matrix), atol=1e-12)
        assert (found[0] == np.eye(len(freqs))).all()
        single_steps = matrix > 0
        assert_allclose(found[1][single_steps], 1e-9 * matrix[single_steps], rtol=1e-7)
    assert (traced >= 0).all()


@pytest.mark.parametrize("model", [phylo.LG, phylo.WAG, phylo.JTT])
def test_amino_acids_are_in_the_order_of_the_alphabet(model):
    rates, states = model().exchangeabilities(), phylo.PROTEIN.states
    assert {states[i] for i in np.unravel_index(rates.argmax(), rates.shape)} == {"I", "V"}
    assert states[model().freqs.argmin()] == "W"


# From IQ-TREE 2.0.7, as `validation/likelihood_peers.py` runs it.
@pytest.mark.parametrize(
    ("model", "expected"),
    [(phylo.LG, -4942.4877), (phylo.WAG, -4874.3762), (phylo.JTT, -4992.9768)],
)
def test_amino_acid_tables_against_iqtree(shared_data, model, expected):
    alignment = phylo.read_alignment(shared_data / "unrooted/protein/rl5.fasta")
    sites = phylo.PhyloCTMC(fixed_tree(alignment.taxa), model(), alignment.num_sites)
    assert sites.log_prob(alignment).sum() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("make", [lambda f: phylo.GTR(RATES, f), lambda f: phylo.HKY(3.0, f)])
def test_a_state_of_frequency_zero(make):
    model = make(np.array([0.5, 0.0, 0.2, 0.3]))
    expected = linalg.expm(TIMES[:, None, None] * model.rate_matrix())
    assert_allclose(model.transition_matrices(TIMES), expected, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_rate_matrix_finds_its_stationary_distribution_at_any_scale(scale):
    model = phylo.RateMatrix(scale * np.random.default_rng(0).lognormal(size=(5, 5)))
    assert_allclose(model.freqs @ model.rate_matrix(), 0, atol=1e-14)
    assert_allclose(model.freqs @ model.rate_matrix().diagonal(), -1)
    assert not model.is_reversible()
    assert phylo.RateMatrix(scale * nucleotides(*RATES) * FREQS).is_reversible()


def test_reversibility_is_judged_for_each_member_of_a_batch():
    cycle = np.roll(np.eye(4), 1, axis=1)
    assert not phylo.RateMatrix(np.stack([nucleotides(), 1e-12 * cycle])).is_reversible()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: phylo.K80(-1.0), "kappa must be finite and not negative, found -1"),
        (lambda: phylo.GY94(2.0, np.nan), "omega must be finite"),
        (lambda: phylo.HKY(2.0, [0.5, 0.5]), "freqs must have 4 entries"),
        (lambda: phylo.HKY(2.0, [1, 2, 3, 4]), "freqs must sum to one"),
        (lambda: phylo.LG(FREQS), "freqs must have 20 entries"),
        (lambda: phylo.GY94(2.0, 0.5, FREQS), "freqs must have 61 entries"),
        (lambda: phylo.GTR(RATES[:5], FREQS), r"4 states need 6 rates, found shape \(5,\)"),
        (lambda: phylo.GTR(np.zeros(6), FREQS), "must not all be zero"),
        (lambda: phylo.Mk(1), "at least two states"),
        (lambda: phylo.RateMatrix(np.ones((2, 3))), "must be square"),
        (lambda: phylo.RateMatrix([[1, -1], [1, -1]]), "not negative"),
        (lambda: phylo.RateMatrix(np.kron(np.eye(2), np.ones((2, 2)))), "several stationary"),
        (lambda: phylo.RateMatrix([[0, 1], [0, 0]]), "cannot be normalised"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
