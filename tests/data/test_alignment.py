import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import integers

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.errors import InputError

BIRDS = {"wren": "AACGA", "robin": "AATRA", "finch": "AAC-A"}


@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2), elements=integers(0, 14)))
def test_patterns_lose_nothing(codes):
    alignment = Alignment(map(str, range(codes.shape[1])), codes)
    assert np.array_equal(alignment, codes)
    assert alignment.num_patterns == len(np.unique(codes, axis=0))


def test_summaries():
    alignment = Alignment.from_sequences(BIRDS)
    assert alignment.sequences() == BIRDS
    assert alignment.shape == (5, 3)
    assert list(alignment.is_variable()) == [False, False, True, False, False]
    assert np.allclose(alignment.frequencies(), np.array([9, 2, 1, 1]) / 13)


def test_selections():
    alignment = Alignment(BIRDS, np.asarray(Alignment.from_sequences(BIRDS)), charsets={"mid": [2]})
    assert alignment.select_sites("mid").sequences()["robin"] == "T"
    assert alignment.select_sites(slice(2, 4)).sequences()["robin"] == "TR"
    assert alignment.select_taxa(["finch", "wren"]).taxa == ("finch", "wren")
    with pytest.raises(InputError, match="near match: 'mid'"):
        alignment.select_sites("Mid")


@pytest.mark.parametrize(
    "codes", [[[0]], [[0, 99]], [[0, -1]], [[0.0, 1.0]], np.zeros((0, 2), int)]
)
def test_faulty_codes(codes):
    with pytest.raises(InputError, match="codes"):
        Alignment(["a", "b"], codes)


def test_an_alignment_is_a_constant_to_jax():
    assert jax.jit(lambda data: data.num_sites)(Alignment.from_sequences(BIRDS)) == 5
