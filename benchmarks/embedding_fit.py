"""One fit of an embedding guide under HKY, as a user would run it.

python -m benchmarks.embedding_fit ALIGNMENT OUT [--refine]
"""

import sys

import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro.infer import SVI

import numpyro_phylo as phylo

NUM_STEPS, NUM_DRAWS = 300, 100


def model(alignment):
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, phylo.GammaDirichlet()))
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
    sites = phylo.PhyloCTMC(tree, phylo.HKY(kappa, alignment.frequencies()), alignment.num_sites)
    numpyro.sample("alignment", sites, obs=alignment)


def fitted(model, data, num_steps=NUM_STEPS, **options):
    guide = phylo.EmbeddingGuide(model, **options)
    svi = SVI(model, guide, numpyro.optim.Adam(0.05), guide.loss)
    return guide, svi.run(random.key(0), num_steps, data, progress_bar=False).params


if __name__ == "__main__":
    numpyro.enable_x64()
    guide, params = fitted(model, phylo.read_alignment(sys.argv[1]))
    options = {"sample_shape": (NUM_DRAWS,), "refine": "--refine" in sys.argv}
    phylo.write_trees(guide.sample_posterior(random.key(1), params, **options)["tree"], sys.argv[2])
