"""Compare a partitioned GTR+Γ posterior with that of MrBayes.

    python -m validation.mrbayes_partitioned ALIGNMENT PARTITIONS --mrbayes mb

PARTITIONS has lines such as "DNA, COI = 1-1078". Each partition has its own exchangeabilities,
frequencies, gamma shape and relative rate, under MrBayes's default priors. The exit status is 1 if
any mean or split probability differs by more than 4.5 Monte Carlo standard errors.

MrBayes starts from one of our draws, since from its own start it can stay on a far lower peak.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np
import numpyro
from jax import random
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from benchmarks import mrbayes
from benchmarks.cases import Case, gtr_gamma

PAIRS = "A<->C", "A<->G", "A<->T", "C<->G", "C<->T", "G<->T"


def run_ours(genes, draws):
    options = {"num_chains": 2, "chain_method": phylo.all_cores, "progress_bar": False}
    mcmc = MCMC(phylo.TreeNUTS(gtr_gamma), num_warmup=500, num_samples=draws, **options)
    mcmc.run(random.key(0), genes)
    samples = mcmc.get_samples(group_by_chain=True)
    series = {"TL{all}": samples["tree_length"]}
    for i in range(len(genes)):
        named = {"alpha": samples["shape"][..., i], "m": samples["speed"][..., i]}
        named |= {f"r({pair})": samples["rates"][..., i, j] for j, pair in enumerate(PAIRS)}
        named |= {f"pi({base})": samples["freqs"][..., i, j] for j, base in enumerate("ACGT")}
        series |= {f"{name}{{{i + 1}}}": value for name, value in named.items()}
    return series, samples["tree"], jax.tree.map(lambda x: x[0, -1], samples)


def start_values(draw):
    def listed(values):
        return "(" + ",".join(f"{value:.10f}" for value in np.atleast_1d(values)) + ")"

    values = ["tau=start", "V=start", f"Ratemultiplier{{all}}={listed(draw['speed'])}"]
    for theirs, ours in ("Alpha", "shape"), ("Revmat", "rates"), ("Pi", "freqs"):
        values += [f"{theirs}{{{i}}}={listed(each)}" for i, each in enumerate(draw[ours], 1)]
    return " ".join(values)


def run_mrbayes(program, genes, generations, start, folder):
    tree = start["tree"]
    newick = phylo.Tree(tree.parent, tree.branch_lengths, mrbayes.names(tree.taxa)).to_newick()
    commands = f"""set seed=1 swapseed=1; {mrbayes.BEAGLE}
        mcmcp ngen={generations} nruns=2 nchains=1 samplefreq=200 printfreq=100000;
        startvals {start_values(start)}; mcmc;"""
    trees = f"begin trees; tree start = [&U] {newick} end;"
    mrbayes.run(program, mrbayes.script(genes, gtr_gamma, commands, trees), folder)
    runs, logs = zip(
        *(mrbayes.read_logs(folder / f"run.nex.run{i}", tree.taxa) for i in (1, 2)), strict=True
    )
    kept = slice(len(runs[0]) // 4, None)
    series = {name: np.stack([log[name][kept] for log in logs]) for name in logs[0]}
    return series, phylo.stack_trees(run[kept] for run in runs)


def z_score(ours, theirs):
    pooled = (ours.var() + theirs.var()) / 2 + (ours.mean() - theirs.mean()) ** 2 / 4
    sizes = [effective_sample_size(x) if x.var() else x.size for x in (ours, theirs)]
    return (ours.mean() - theirs.mean()) / np.sqrt(pooled * sum(1 / size for size in sizes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alignment", type=Path)
    parser.add_argument("partitions", type=Path)
    parser.add_argument("--mrbayes", default="mb")
    parser.add_argument("--generations", type=int, default=1_000_000)
    parser.add_argument("--draws", type=int, default=10_000)
    options = parser.parse_args()
    numpyro.enable_x64()
    genes = Case(options.alignment, partitions=options.partitions).genes(Path())
    ours, our_trees, start = run_ours(genes, options.draws)
    with tempfile.TemporaryDirectory() as folder:
        theirs, their_trees = run_mrbayes(
            options.mrbayes, genes, options.generations, start, Path(folder)
        )

    print(f"Mean tree length: {ours['TL{all}'].mean():.3f}, MrBayes {theirs['TL{all}'].mean():.3f}")
    parameters = {name: (np.asarray(ours[name]), theirs[name]) for name in ours}
    splits = {
        ",".join(sorted(split)): [
            np.asarray(trees.has_clade(split), float).reshape(2, -1)
            for trees in (our_trees, their_trees)
        ]
        for split, share in phylo.split_frequencies([our_trees, their_trees]).items()
        if 0.01 < share < 0.99
    }
    print("| | Compared | Largest z | RMS z | Largest difference |\n|" + " --- |" * 5)
    passed = True
    for kind, pairs in ("Parameter means", parameters), ("Uncertain splits", splits):
        z = np.abs([z_score(*pair) for pair in pairs.values()])
        gap = max(abs(a.mean() - b.mean()) for a, b in pairs.values())
        print(f"| {kind} | {len(z)} | {z.max():.1f} | {np.sqrt(np.mean(z**2)):.2f} | {gap:.3f} |")
        passed &= z.max() < 4.5
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
