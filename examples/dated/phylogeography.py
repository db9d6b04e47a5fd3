"""Infer where an outbreak began, and how often it moved between places.

python -m examples.dated.phylogeography --help
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random

import numpyro_phylo as phylo
from examples.dated import common


def migration(values):
    rates = phylo.AsymmetricRates(values["flows"])
    return phylo.PhyloCTMC(values["tree"], rates, 1, clock_rate=values["moves_in_a_year"])


def model(tips, num_places, alignment=None, places=None):
    size = numpyro.sample("size", dist.LogNormal(0.0, 2.0))
    tree = numpyro.sample("tree", phylo.Coalescent(tips, size))
    common.observe_genomes(tree, numpyro.sample("rate", dist.LogNormal(-6.0, 2.0)), alignment)
    flows = numpyro.sample("flows", dist.LogNormal().expand([num_places * (num_places - 1)]))
    speed = numpyro.sample("moves_in_a_year", dist.LogNormal(-1.0, 1.5))
    sites = migration({"tree": tree, "flows": flows, "moves_in_a_year": speed})
    numpyro.sample("places", sites, obs=places)


def history(key, values, places):
    """The place of the root, and the branches that lead from each place to each other."""
    sites, parent = migration(values), values["tree"].parent
    size, (nodes,) = sites.evolution.substitution.num_states, sites.sample_ancestors(key, places)
    branches = jnp.zeros((size, size)).at[nodes[parent[:-1]], nodes[:-1]].add(1.0)
    return jnp.arange(size) == nodes[-1], branches * (1 - jnp.eye(size))


def simulated(seed):
    """Most moves go from each place to the next."""
    tips, flows = common.tips_at(np.linspace(2015, 2020, 80)), np.full(12, 0.3)
    flows[[0, 4, 8, 9]] = 3.0
    truth = {"size": 2.0, "rate": 0.004, "flows": flows, "moves_in_a_year": 0.5}
    return tips, common.simulate(seed, truth, model, tips, 4)


def read_places(options, taxa):
    table = phylo.read_metadata(options.metadata, taxa)
    if options.column not in table:
        raise phylo.InputError(f"{options.metadata}: set --column to one of {list(table)}.")
    return phylo.Alignment.from_labels(table[options.column])


def draw(names, at_root, moves, true_flows):
    figure, (left, right) = common.panels(2)
    ticks, text = range(len(names)), {"parse_math": False}
    left.barh(ticks, at_root)
    left.set(xlabel="Probability of being the root's place", ylim=(len(names) - 0.5, -0.5))
    figure.colorbar(right.imshow(moves, cmap="Blues"), label="Mean number of moves")
    right.set(xlabel="To", ylabel="From")
    right.set_xticks(ticks, names, rotation=45, ha="right", **text)
    for ax in left, right:
        ax.set_yticks(ticks, names, **text)
    if true_flows is not None:
        sources, targets = np.argwhere(1 - np.eye(len(names)))[true_flows > true_flows.mean()].T
        right.plot(targets, sources, "o", color="orange")
        right.set_title("Dots mark the true main routes", size="medium")
    return figure


def main(options):
    alignment, tips, truth = common.load(options, simulated)
    if truth:
        places, names = np.asarray(truth["places"]), ["North", "East", "South", "West"]
    else:
        places = read_places(options, alignment.taxa)
        names = places.alphabet.states
    samples = common.fit(options, model, tips, len(names), alignment, places)
    keys = random.split(random.key(options.seed), len(samples["tree"]))
    at_root, moves = jax.lax.map(lambda draw: history(*draw, places), (keys, samples))
    return draw(names, at_root.mean(axis=0), moves.mean(axis=0), truth.get("flows"))


if __name__ == "__main__":
    parser = common.parser_for(__doc__)
    parser.add_argument("--metadata", type=Path, help="a table with a row for each name")
    parser.add_argument("--column", default="location", help="that of the places")
    common.run(main, parser, "metadata")
