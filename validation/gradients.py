"""The objectives' gradients against a sum over every tuple of topologies, on five and six taxa.

python -m validation.gradients
"""

import sys
from functools import partial

import numpy as np
import numpyro

import numpyro_phylo as phylo
from tests.mcmc.enumeration import all_topologies
from tests.vi.gradients import largest_z, with_parameters
from tests.vi.small_guides import first_params, jittered, posterior_and_evidence

MAX_Z = 5.0  # Each run compares some thousands of numbers.


def main():
    numpyro.enable_x64()
    is_right = True
    for num_taxa, size in (5, 3), (6, 2):
        model = partial(with_parameters, num_taxa)
        samples = posterior_and_evidence(model)[0]
        topologies = all_topologies(samples["tree"].taxa)
        guide = phylo.SBNGuide(model, phylo.SubsplitDAG.from_trees(topologies), samples=samples)
        params = jittered(first_params(guide))
        total = np.exp(guide.dag(params).log_prob(topologies)).sum()
        print(f"{num_taxa} taxa: the topologies' probabilities sum to 1 {total - 1:+.0e}")
        for objective in phylo.VIMCO(size), phylo.LeaveOneOutELBO(size):
            z = largest_z(guide, params, objective, 50_000, 4000)
            print(f"  {type(objective).__name__}({size}): largest z {z:.1f}", flush=True)
            is_right &= z < MAX_Z and abs(total - 1) < 1e-12
    return not is_right


if __name__ == "__main__":
    sys.exit(main())
