import numpy as np
import pytest

import numpyro_phylo as phylo


def test_renewal_grows_at_the_rate_of_the_euler_lotka_equation():
    generation_time, ages = np.array([0.1, 0.5, 0.3, 0.1]), np.arange(1, 5)
    number = 1 / (generation_time @ np.exp(-0.2 * ages))
    infections = phylo.renewal(np.full(5, number), generation_time, np.exp(0.2 * np.arange(-6, 0)))
    np.testing.assert_allclose(infections, np.exp(0.2 * np.arange(5)))


def test_the_coalescent_size_is_that_of_a_simulated_endemic_infection():
    """With I infected and f infections in a unit of time, follow two lineages back."""
    rng, prevalence, incidence, waits = np.random.default_rng(0), 60, 30.0, []
    for _ in range(2000):
        donors, recipients = rng.integers(prevalence, size=(2, 30_000))
        # The two are in hosts 0 and 1, if hosts are renamed whenever a lineage changes host.
        waits.append(np.argmax(donors + recipients == 1) / incidence)
    assert np.mean(waits) == pytest.approx(phylo.coalescent_size(incidence, prevalence), rel=0.07)
