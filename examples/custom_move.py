"""Add a move of your own to TreeNUTS: here, two taxa trade places."""

from pathlib import Path

import numpyro
from jax import Array, random
from numpyro.infer import MCMC

import numpyro_phylo as phylo


def swap_taxa(rng_key: Array, tree: phylo.Tree) -> tuple[phylo.Tree, float]:
    pair = random.choice(rng_key, len(tree.taxa), (2,), replace=False)
    parent = tree.parent.at[pair].set(tree.parent[pair[::-1]])
    # The same pair would lead back, and no length is scaled, so the log ratio is zero.
    return phylo.Tree(parent, tree.branch_lengths, tree.taxa), 0.0


def model(alignment: phylo.Alignment) -> None:
    tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa))
    sites = phylo.PhyloCTMC(tree, phylo.JC69(), alignment.num_sites)
    numpyro.sample("alignment", sites, obs=alignment)


def main() -> None:
    numpyro.enable_x64()
    moves = [phylo.Walker(), phylo.Regraft(), phylo.Jump(), phylo.CustomMove(swap_taxa, repeats=5)]
    mcmc = MCMC(phylo.TreeNUTS(model, moves), num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(random.key(0), phylo.read_alignment(Path(__file__).with_name("simulated.fasta")))
    print(phylo.move_summary(mcmc).round(3))


if __name__ == "__main__":
    main()
