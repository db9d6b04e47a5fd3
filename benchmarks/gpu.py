"""The likelihood and TreeNUTS on a GPU, checked against the compiled code on its host.

python -m benchmarks.gpu
JAX_PLATFORMS=cpu python -m benchmarks.gpu
"""

import time
from functools import partial

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from benchmarks.embedding_fit import fitted, model
from benchmarks.large_likelihoods import difference, race
from benchmarks.outbreak_data import FREQS, evolved, radiation

GAMMA = phylo.GammaRates(0.5, 4)
# Taxa, sites, the substitution model and site rates.
CASES = {
    "DNA + Γ4, 50 × 1,000": (50, 1000, phylo.HKY(4.0, FREQS), GAMMA),
    "DNA + Γ4, 1,000 × 10,000": (1000, 10_000, phylo.HKY(4.0, FREQS), GAMMA),
    "Protein + Γ4, 200 × 5,000": (200, 5000, phylo.LG(), GAMMA),
    "Codons, 200 × 5,000": (200, 5000, phylo.GY94(2.0, 0.3), None),
}


def likelihood(name, num_taxa, num_sites, substitution, rates):
    tree = radiation(np.random.default_rng(0), num_taxa)
    drawn = phylo.PhyloCTMC(tree, substitution, num_sites, rates).sample(jax.random.key(0))
    codes = np.asarray(drawn)

    def total(backend, parent, lengths):
        own = phylo.Tree(parent, lengths, tree.taxa)
        sites = phylo.PhyloCTMC(own, substitution, num_sites, rates, backend=backend)
        return sites.log_prob(codes).sum()

    arguments = jax.device_put((tree.parent, tree.branch_lengths))
    functions = partial(total, None), jax.value_and_grad(partial(total, None), 1)
    (_, result), (by_value, by_gradient) = race(functions, *arguments)
    expected = jax.jit(jax.value_and_grad(partial(total, "dense"), 1))(*arguments)
    error = difference(result, expected)
    print(f"{name}: {by_value:.2f} ms, {by_gradient:.2f} with gradient, error {error:.0e}")


def samplers():
    truth = radiation(rng := np.random.default_rng(0), 30)
    alignment, began = evolved(rng, truth, 1000), time.time()

    def report(name, draws):
        distance = phylo.robinson_foulds(draws["tree"], truth).mean()
        print(f"{name}: {time.time() - began:.0f} s, {distance:.1f} splits from the truth")
        for site in "kappa", "tree_length":
            print(f"  {site}: {draws[site].mean():.3f} ± {draws[site].std():.3f}")

    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0), alignment)
    report("TreeNUTS", jax.device_get(mcmc.get_samples()))
    began, (guide, params) = time.time(), fitted(model, alignment)
    draws = guide.sample_posterior(jax.random.key(1), params, sample_shape=(100,), refine=False)
    report("EmbeddingGuide", jax.device_get(draws))


if __name__ == "__main__":
    numpyro.enable_x64()
    print(jax.devices()[0].device_kind, jax.__version__)
    for name, case in CASES.items():
        likelihood(name, *case)
    samplers()
