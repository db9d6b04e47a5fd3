"""The distance between two sequences under JC69, by sampling and by quadrature."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro.infer import MCMC
from scipy.integrate import cumulative_trapezoid

import numpyro_phylo as phylo

NUM_SITES, NUM_DIFFERENCES, RATE = 50, 9, 5.0
LEVELS = [0.025, 0.25, 0.5, 0.75, 0.975]


def model(alignment):
    # If log d is logistic around -log λ, then d has density λ / (1 + λd)².
    log_distance = dist.Logistic(-np.log(RATE), 1.0)
    distance = dist.TransformedDistribution(log_distance, dist.transforms.ExpTransform())
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, branch_length=distance))
    sites = phylo.PhyloCTMC(tree, phylo.JC69(), num_sites=alignment.num_sites)
    numpyro.sample("alignment", sites, obs=alignment)


def sampled_distances():
    second = "C" * NUM_DIFFERENCES + "A" * (NUM_SITES - NUM_DIFFERENCES)
    alignment = phylo.Alignment.from_sequences({"first": "A" * NUM_SITES, "second": second})
    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=1000, num_samples=100_000, progress_bar=False)
    mcmc.run(random.key(0), alignment)
    return mcmc.get_samples()["tree"].total_length


def exact_quantiles(levels):
    d = np.linspace(0, 5, 100_001)
    differ = 0.75 * -np.expm1(-4 * d / 3)
    likelihood = differ**NUM_DIFFERENCES * (1 - differ) ** (NUM_SITES - NUM_DIFFERENCES)
    area = cumulative_trapezoid(likelihood * RATE / (1 + RATE * d) ** 2, d, initial=0)
    return np.interp(levels, area / area[-1], d)


if __name__ == "__main__":
    numpyro.enable_x64()
    print("quantile  sampled  quadrature")
    sampled = np.quantile(sampled_distances(), LEVELS)
    for row in zip(LEVELS, sampled, exact_quantiles(LEVELS), strict=True):
        print("{:8.3f}  {:7.3f}  {:10.3f}".format(*row))
