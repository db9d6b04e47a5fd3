import jax
import numpy as np
from jax import random
from scipy import stats

from numpyro_phylo.vi.embedding.noise import keys_and_normals


def test_streams_are_independent_standard_normals():
    def draw(key, stream):
        keys, normals = keys_and_normals(key, 1, 3, stream)
        return jax.numpy.append(normals, keys_and_normals(keys[0], 0, 1)[1])

    keys = jax.vmap(random.key)(np.arange(2000))
    draws = np.hstack([jax.vmap(draw, (0, None))(keys, stream) for stream in (0, 1)])
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    assert abs(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(16)).max() < 0.1
