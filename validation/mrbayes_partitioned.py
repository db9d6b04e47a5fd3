"""Compare a partitioned GTR+Γ posterior with that of MrBayes.

    python -m validation.mrbayes_partitioned ALIGNMENT PARTITIONS --mrbayes mb

PARTITIONS has lines such as "DNA, COI = 1-1078". Each partition has its own exchangeabilities,
frequencies, gamma shape and relative rate, under MrBayes's default priors. The exit status is 1 if
any mean or split probability differs by more than 4.5 Monte Carlo standard errors.

MrBayes starts from one of our draws, since from its own start it can stay on a far lower peak.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC

import numpyro_phylo as phylo

PAIRS = "A<->C", "A<->G", "A<->T", "C<->G", "C<->T", "G<->T"


def model(genes):
    sizes = np.array([gene.num_sites for gene in genes])
    tree = numpyro.sample("tree", phylo.UniformTree(genes[0].taxa, phylo.GammaDirichlet()))
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(len(genes))))
    speed = numpyro.deterministic("speed", shares * sizes.sum() / sizes)
    with numpyro.plate("genes", len(genes)):
        rates = numpyro.sample("rates", dist.Dirichlet(jnp.ones(6)))
        freqs = numpyro.sample("freqs", dist.Dirichlet(jnp.ones(4)))
        shape = numpyro.sample("shape", dist.Exponential(1.0))
    for i, gene in enumerate(genes):
        substitution, site_rates = phylo.GTR(rates[i], freqs[i]), phylo.GammaRates(shape[i], 4)
        sites = phylo.PhyloCTMC(tree, substitution, gene.num_sites, site_rates, speed[i])
        numpyro.sample(f"gene {i}", sites, obs=gene)


def run_ours(alignment, ranges, draws):
    genes = [alignment.select_sites(slice(first - 1, last)) for first, last in ranges]
    options = {"num_chains": 2, "chain_method": "sequential", "progress_bar": False}
    mcmc = MCMC(phylo.TreeNUTS(model), num_warmup=500, num_samples=draws, **options)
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


def run_mrbayes(program, alignment, ranges, generations, start, folder):
    matrix = "\n".join(f"{name} {text}" for name, text in alignment.sequences().items())
    charsets = "\n".join(f"charset g{i} = {a}-{b};" for i, (a, b) in enumerate(ranges))
    newick = start["tree"].to_newick().replace("'", "")  # MrBayes takes no quoted names here.
    (folder / "run.nex").write_text(f"""#NEXUS
        begin data; dimensions ntax={len(alignment.taxa)} nchar={alignment.num_sites};
        format datatype=dna gap=- missing=?; matrix\n{matrix}\n; end;
        begin trees; tree start = [&U] {newick} end;
        begin mrbayes; set autoclose=yes seed=1 swapseed=1;\n{charsets}
        partition genes = {len(ranges)}: {",".join(f"g{i}" for i in range(len(ranges)))};
        set partition=genes; lset applyto=(all) nst=6 rates=gamma;
        unlink revmat=(all) statefreq=(all) shape=(all); prset applyto=(all) ratepr=variable;
        mcmcp ngen={generations} nruns=2 nchains=1 samplefreq=200 printfreq=100000;
        startvals {start_values(start)}; mcmc; end;""")
    subprocess.run([program, "run.nex"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    logs = [np.loadtxt(folder / f"run.nex.run{i}.p", str, skiprows=1) for i in (1, 2)]
    burn_in = len(logs[0]) // 4
    values = np.stack([log[1 + burn_in :] for log in logs]).astype(float)
    runs = [phylo.read_trees(folder / f"run.nex.run{i}.t")[burn_in:] for i in (1, 2)]
    trees = phylo.stack_trees(runs).with_taxa(alignment.taxa)
    return dict(zip(logs[0][0], values.transpose(2, 0, 1), strict=True)), trees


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
    parser.add_argument("--draws", type=int, default=3000)
    options = parser.parse_args()
    numpyro.enable_x64()
    alignment = phylo.read_alignment(options.alignment)
    found = re.findall(r"=\s*(\d+)-(\d+)", options.partitions.read_text())
    ranges = [(int(first), int(last)) for first, last in found]
    ours, our_trees, start = run_ours(alignment, ranges, options.draws)
    with tempfile.TemporaryDirectory() as folder:
        theirs, their_trees = run_mrbayes(
            options.mrbayes, alignment, ranges, options.generations, start, Path(folder)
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
