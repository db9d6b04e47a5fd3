"""One timed fit of an SBNGuide, as `benchmarks.variational` starts it. It writes JSON."""

import json
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd
from jax import random
from numpyro.infer import SVI
from scipy.special import logsumexp

import numpyro_phylo as phylo
from benchmarks.cases import CASES
from benchmarks.race_report import read_reference

NUM_STEPS, MORE_STEPS = 5000, 25_000


def topology_errors(dag, data, name):
    """As VBPI reports it, the KL divergence gives no topology less than the machine's epsilon."""
    found, exact = dag.split_probabilities(), read_reference(data / f"reference/{name}.splits.tsv")
    errors = {"split_error": sum((found.get(s, 0) - exact.get(s, 0)) ** 2 for s in found | exact)}
    if (path := data / f"reference/{name}.topologies.tsv.gz").exists():
        table = pd.read_table(path)
        shares = table.probability / table.probability.sum()
        log_probs = np.asarray(dag.log_prob(map(phylo.parse_newick, table.newick)))
        errors["kl"] = shares @ (np.log(shares) - np.maximum(log_probs, np.log(2.0**-52)))
    return errors


def main():
    data, name, seed, support, started, folder = sys.argv[1:]
    numpyro.enable_x64()
    data, keys = Path(data), random.split(random.key(int(seed)), 3)
    model, genes = CASES[name].model, CASES[name].genes(data)
    dag = phylo.search_dag(genes[0], phylo.JC69()) if support == "search_dag" else None
    guide = phylo.SBNGuide(model, dag)
    svi = SVI(model, guide, numpyro.optim.Adam(0.001), phylo.VIMCO(10))
    params, state, _ = jax.block_until_ready(svi.run(keys[0], NUM_STEPS, genes))
    result = {"fit_seconds": time.time() - float(started), "missing_mass": guide.missing_mass}
    evidence = phylo.importance_sampling(keys[1], guide, params, genes)
    result |= vars(evidence) | {"evidence_seconds": time.time() - float(started)}

    weighted = phylo.reweight(keys[2], guide, params, genes, num_draws=50_000)
    estimates = logsumexp(weighted.log_weights.reshape(-1, 1000), axis=1) - np.log(1000)
    result |= {"elbo": weighted.elbo, "pareto_k": weighted.pareto_k, "ess": weighted.ess / 50_000}
    result |= {"mean_of_1000": estimates.mean(), "spread_of_1000": estimates.std(ddof=1)}
    result |= topology_errors(guide.dag(params), data, name)
    trees = (tree.to_newick().replace("'", "") for tree in weighted.samples["tree"][:300])
    Path(folder, "support.nwk").write_text("\n".join(trees))

    # One call from Python for each step, as in `svi.run` with its progress bar.
    update, num_steps = (
        jax.jit(lambda x: svi.update(x, genes)[0]),
        MORE_STEPS * (name == "DS1") or 2000,
    )
    state, began = jax.block_until_ready(update(state)), time.perf_counter()
    for _ in range(num_steps - 1):
        state = update(state)
    jax.block_until_ready(state)
    result["step_seconds"] = (time.perf_counter() - began) / (num_steps - 1)
    result["later"] = topology_errors(guide.dag(svi.get_params(state)), data, name)
    Path(folder, "fit.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
