"""The command's model, as the text of a script. What it prints is what it runs."""

from textwrap import indent
from typing import NamedTuple

from numpyro_phylo.cli.data import Data
from numpyro_phylo.data.errors import InputError

# Substitutions at a site between the first sample and the last: the median of the prior.
_USUAL_DIVERGENCE = 0.005


class Part(NamedTuple):
    name: str
    code: str


_SUBSTITUTIONS = {
    "DNA": Part(
        "GTR+Γ4",
        """rates = numpyro.sample("rates", dist.Dirichlet(jnp.ones(6)))
freqs = numpyro.sample("freqs", dist.Dirichlet(jnp.ones(4)))
substitution = phylo.GTR(rates, freqs)""",
    ),
    "protein": Part("LG+Γ4", "substitution = phylo.LG()"),
    "standard": Part("Mk+Γ4", "substitution = phylo.Mk(alignment.alphabet.num_states)"),
}
_UNROOTED = Part(
    "an unrooted tree",
    'tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, phylo.GammaDirichlet()))',
)
_SIZE = 'size = numpyro.sample("size", dist.LogNormal(jnp.log(2 * SPAN), 2.0))'
POPULATIONS = {
    "growth": Part(
        "a coalescent with exponential growth",
        _SIZE
        + """
growth = numpyro.sample("growth", dist.SoftLaplace(0.0, 5 / SPAN))
population = phylo.ExponentialGrowth(size, growth)""",
    ),
    "constant": Part("a coalescent of constant size", _SIZE + "\npopulation = size"),
    "skygrid": Part(
        "a skygrid coalescent",
        _SIZE
        + """
roughness = numpyro.sample("roughness", dist.LogNormal(-0.7, 0.5))
steps = numpyro.sample("steps", dist.Normal().expand([19]))
walk = roughness * jnp.append(0.0, steps.cumsum())
sizes = numpyro.deterministic("sizes", size * jnp.exp(walk - walk.mean()))
population = phylo.Skygrid(sizes, LAST_CHANGE)""",
    ),
}
CLOCKS = {
    "strict": Part("a strict clock", ""),
    "relaxed": Part(
        "a relaxed clock",
        """sigma = numpyro.sample("sigma", dist.Exponential(3.0))
rate = phylo.relaxed_clock("branch_rate", tree, rate, sigma)""",
    ),
}
_SCRIPT = '''"""{description}.

Edit `model`. Then pass this file to `numpyro-phylo run` with --model, or run it with Python.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import random

import numpyro_phylo as phylo
{constants}

def model({arguments}):
{body}


if __name__ == "__main__":
    numpyro.enable_x64()
{reading}
    run = phylo.run_until_converged(random.key({seed}), model, {arguments}, checkpoint="run.nc")
    print(run)
    print(phylo.draw_tree(phylo.summary_tree(run)))
'''


class ModelOptions(NamedTuple):
    clock_rate: float | None
    clock: str | None
    population: str | None

    def script(self, data: Data, seed: int) -> Part:
        """Its description, and its text."""
        is_dated = bool(data.tips or self.clock_rate)
        parts = self._dated_tree(data) if is_dated else [_UNROOTED]
        substitution = _SUBSTITUTIONS[data.alignment.alphabet.name]
        options = "site_rates" + ", rate" * is_dated + ", variable_only=True" * data.variable_only
        body = [
            *["alignment = alignment.select_sites(alignment.is_variable())"] * data.variable_only,
            *(part.code for part in (*parts, substitution) if part.code),
            'site_rates = phylo.GammaRates(numpyro.sample("shape", dist.Exponential(1.0)), 4)',
            f"sites = phylo.PhyloCTMC(tree, substitution, alignment.num_sites, {options})",
            'numpyro.sample("alignment", sites, obs=alignment)',
        ]
        sites = substitution.name + " on the variable sites" * data.variable_only
        description = f"{sites}, with {' and '.join(part.name for part in parts)}"
        text = _SCRIPT.format(
            description=description,
            constants=self._scales(data) if is_dated else "",
            arguments=", ".join(data.arguments),
            body=indent("\n".join(body), "    "),
            reading=indent("\n".join(data.lines), "    "),
            seed=seed,
        )
        return Part(description, text)

    def _dated_tree(self, data: Data) -> list[Part]:
        prior = POPULATIONS[self.population or "growth"]
        tips = "tips" if data.tips else "alignment.taxa"
        rate = f'numpyro.sample("rate", dist.LogNormal(jnp.log({_USUAL_DIVERGENCE} / SPAN), 2.5))'
        tree = f'tree = numpyro.sample("tree", phylo.Coalescent({tips}, population))'
        lines = prior.code, tree, f"rate = {self.clock_rate or rate}"
        return [Part(prior.name, "\n".join(lines)), CLOCKS[self.clock or "strict"]]

    def _scales(self, data: Data) -> str:
        if not (data.span or self.clock_rate):
            raise InputError(
                "By these dates, all the taxa may have been sampled at one time, which says "
                "nothing of the clock's rate. Give --clock-rate, or leave the dates out."
            )
        span = data.rough_age(self.clock_rate) if self.clock_rate else data.span
        text = f"\nSPAN = {span:.3g}  # The priors' scale of time.\n"
        if self.population == "skygrid":
            age = span if self.clock_rate else data.rough_age(None)
            text += f"LAST_CHANGE = {age:.3g}  # A rough age of the root.\n"
        return text
