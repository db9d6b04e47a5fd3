"""How far SVI gets on harder models: the quality of a default fit, and what weighted draws cost.

taskset -c 0 python -m benchmarks.svi_reach UNROOTED_DATA DATED_DATA [CASE ...]
"""

import sys
import time
import warnings
from pathlib import Path

import jax
import numpyro
from numpyro.infer import SVI

import numpyro_phylo as phylo
from benchmarks import cases, dated_cases

DEFAULT_CASES = "DS10-GTR", "DS9", "flu100", "DENV4", "fluA", "fluA-relaxed", "HCV"


def main():
    unrooted, dated, *names = sys.argv[1:]
    numpyro.enable_x64()
    warnings.simplefilter("ignore", UserWarning)
    for name in names or DEFAULT_CASES:
        if case := cases.CASES.get(name):
            arguments = [case.genes(Path(unrooted))]
        else:
            arguments = (case := dated_cases.CASES[name]).read(Path(dated))
        began, guide = time.time(), phylo.SBNGuide(case.model)
        svi = SVI(case.model, guide, numpyro.optim.Adam(0.001), phylo.VIMCO())
        params = svi.run(jax.random.key(0), 5000, *arguments, progress_bar=False).params
        jax.block_until_ready(params)
        fitted = time.time()
        weighted = phylo.reweight(jax.random.key(1), guide, params, num_draws=20_000)
        speed = weighted.ess / (time.time() - fitted)
        print(
            f"{name}: {fitted - began:.0f} s, {guide.missing_mass:.1%} outside the DAG, "
            f"{weighted.figures}, {speed:.1f} ESS/s, reliable: {weighted.is_reliable}",
            flush=True,
        )
        jax.clear_caches()


if __name__ == "__main__":
    main()
