"""The dated data sets and models on which TreeNUTS is compared with BEAST."""

import re
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import numpyro_phylo as phylo

NUM_GROUPS = 5
NUM_CELLS, LAST_CHANGE = 15, 18.0


def constant():
    return numpyro.sample("size", dist.LogNormal(2.0, 2.0))


def exponential():
    return phylo.ExponentialGrowth(constant(), numpyro.sample("growth", dist.Normal(0.0, 0.1)))


def skyline():
    return phylo.Skyline(numpyro.sample("size", dist.LogNormal(6.0, 2.0).expand([NUM_GROUPS])))


def skygrid():
    precision = numpyro.sample("precision", dist.Gamma(1.0, 1.0))
    level = numpyro.sample("level", dist.ImproperUniform(dist.constraints.real, (), ()))
    steps = numpyro.sample("steps", dist.Normal().expand([NUM_CELLS - 1]))
    logs = level + jnp.pad(steps.cumsum(), (1, 0)) / jnp.sqrt(precision)
    return phylo.Skygrid(numpyro.deterministic("size", jnp.exp(logs)), LAST_CHANGE)


class DatedCase(NamedTuple):
    folder: str
    curve: object
    is_relaxed: bool = False
    fixed_rate: float | None = None
    seconds: int = 300
    is_large: bool = False
    log_every: int = 1000  # BEAST's steps. Fewer cost time, and more would cap its ESS.
    holds_topology: bool = False  # That of the folder's tree.nwk.

    def read(self, data: Path):
        (file,) = (data / self.folder).glob("alignment.fasta*")
        rows = phylo.read_alignment(file).sequences().items()
        # BEAST takes every ambiguous base as missing, which is its faster setting.
        alignment = phylo.Alignment.from_sequences({k: re.sub("[^ACGT]", "?", v) for k, v in rows})
        dates = data / self.folder / "dates.tsv"
        return alignment, phylo.read_dates(dates, "midpoint", taxa=alignment.taxa)

    def kernel(self, data: Path):
        if not self.holds_topology:
            return phylo.TreeNUTS(self.model)
        tree = phylo.dated(phylo.read_tree(data / self.folder / "tree.nwk"))
        return phylo.TreeNUTS(self.model, [phylo.Walker(interchange=False)], init_tree=tree)

    def model(self, alignment, tips):
        tree = numpyro.sample("tree", phylo.Coalescent(tips, self.curve()))
        rate = self.fixed_rate or numpyro.sample("rate", dist.LogNormal(-6.0, 2.0))
        if self.is_relaxed:
            sigma = numpyro.sample("sigma", dist.Exponential(3.0))
            # The prior is on the median rate: BEAST 1 cannot pair sigma with the mean.
            rate = phylo.relaxed_clock("rates", tree, rate * jnp.exp(sigma**2 / 2), sigma)
        kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.25))
        substitution = phylo.HKY(kappa, numpyro.sample("freqs", dist.Dirichlet(jnp.ones(4))))
        gamma = phylo.GammaRates(numpyro.sample("shape", dist.Exponential(1.0)), 4, median=True)
        sites = phylo.PhyloCTMC(tree, substitution, alignment.num_sites, gamma, rate)
        numpyro.sample("alignment", sites, obs=alignment)


_STRICT = {
    "fluA": DatedCase("fluA", constant),
    "HCV": DatedCase("hcv_egypt", skyline, fixed_rate=7.9e-4),
    "DENV4": DatedCase("denv4", exponential, log_every=250),
    "RSV2": DatedCase("rsv2", constant),
}
RACED = _STRICT | {
    f"{name}-relaxed": c._replace(is_relaxed=True, log_every=1000) for name, c in _STRICT.items()
}
CASES = RACED | {
    "fluA-skygrid": DatedCase("fluA", skygrid),
    "HCV-relaxed-one-tree": RACED["HCV-relaxed"]._replace(holds_topology=True, seconds=90),
    "H3N2": DatedCase("h3n2_1441", constant, seconds=600, is_large=True),
}
