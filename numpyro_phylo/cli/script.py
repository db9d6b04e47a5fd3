"""The command's model, as the text of a script. What it prints is what it runs."""

import math
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

import numpy as np

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.alignments import read_alignment
from numpyro_phylo.io.tables import read_dates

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
    "standard": Part(
        "Mk+Γ4 on the variable characters",
        "substitution = phylo.Mk(alignment.alphabet.num_states)",
    ),
}
_UNROOTED = Part(
    "an unrooted tree",
    'tree = numpyro.sample("tree", phylo.UniformTree(alignment.taxa, phylo.GammaDirichlet()))',
)
_SIZE = 'size = numpyro.sample("size", dist.LogNormal(jnp.log(2 * SPAN), 2.0))'
#: Each with its curve, in terms of the sites.
POPULATIONS = {
    "growth": (
        Part(
            "a coalescent with exponential growth",
            _SIZE + '\ngrowth = numpyro.sample("growth", dist.SoftLaplace(0.0, 5 / SPAN))',
        ),
        "phylo.ExponentialGrowth({size}, {growth})",
    ),
    "constant": (Part("a coalescent of constant size", _SIZE), "{size}"),
    "skygrid": (
        Part(
            "a skygrid coalescent",
            _SIZE
            + """
roughness = numpyro.sample("roughness", dist.LogNormal(-0.7, 0.5))
steps = numpyro.sample("steps", dist.Normal().expand([19]))
walk = roughness * jnp.append(0.0, steps.cumsum())
sizes = numpyro.deterministic("sizes", size * jnp.exp(walk - walk.mean()))""",
        ),
        "phylo.Skygrid({sizes}, 1.5 * SPAN)",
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

Edit `model`. Then run this file, or pass it to `numpyro-phylo run` with --model.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import random

import numpyro_phylo as phylo
{constants}

def model({arguments}):
{body}
{population}

if __name__ == "__main__":
    numpyro.enable_x64()
{reading}
    run = phylo.run_until_converged(random.key({seed}), model, {arguments})
    print(run)
    print(phylo.draw_tree(phylo.summary_tree(run)))
'''


class Analysis(NamedTuple):
    """What the command's options say of the data and the model."""

    file: Path
    dates: Path | None
    dates_in_names: bool
    clock_rate: float | None
    clock: str | None
    population: str | None

    @property
    def is_dated(self) -> bool:
        return bool(self.dates or self.dates_in_names or self.clock_rate)

    def read(self) -> tuple[Alignment] | tuple[Alignment, TipDates]:
        """The model's arguments."""
        alignment = read_alignment(self.file)
        if alignment.alphabet.name == "standard":
            # People seldom record characters that do not vary, so their number must not count.
            if not alignment.is_variable().any():
                raise InputError(f"{self.file}: no character varies, so it says nothing of a tree.")
            alignment = alignment.select_sites(alignment.is_variable())
        if len(alignment.taxa) < 2:
            raise InputError(f"{self.file} has one sequence, and a tree needs at least two.")
        if not self.is_dated:
            return (alignment,)
        if self.dates:
            return alignment, read_dates(self.dates, taxa=alignment.taxa)
        if self.dates_in_names:
            return alignment, TipDates.from_names(alignment.taxa)
        return alignment, TipDates(alignment.taxa, np.zeros(len(alignment.taxa)))

    def script(self, seed: int, alignment: Alignment, tips: TipDates | None = None) -> Part:
        """Its description, and its text."""
        parts, constants, population = [_UNROOTED], "", ""
        options = ["alignment.num_sites", "site_rates"]
        if tips is not None:
            prior, curve = POPULATIONS[self.population or "growth"]
            names = "size", "growth", "sizes"
            tree = f"phylo.Coalescent(tips, {curve.format_map({x: x for x in names})})"
            rate = f"dist.LogNormal(jnp.log({_USUAL_DIVERGENCE} / SPAN), 2.5)"
            rate = repr(self.clock_rate) if self.clock_rate else f'numpyro.sample("rate", {rate})'
            code = f'{prior.code}\ntree = numpyro.sample("tree", {tree})\nrate = {rate}'
            parts, options = (
                [Part(prior.name, code), CLOCKS[self.clock or "strict"]],
                [*options, "rate"],
            )
            constants = f"\nSPAN = {self._span(tips):.3g}  # The scale of time for the priors.\n"
            of_draw = curve.format_map({x: f'draw["{x}"]' for x in names})
            population = f"\n\ndef population(draw):  # For the report.\n    return {of_draw}\n"
        parts.append(_SUBSTITUTIONS[alignment.alphabet.name])
        options += ["variable_only=True"] * (alignment.alphabet.name == "standard")
        body = [
            *(part.code for part in parts if part.code),
            'site_rates = phylo.GammaRates(numpyro.sample("shape", dist.Exponential(1.0)), 4)',
            f"sites = phylo.PhyloCTMC(tree, substitution, {', '.join(options)})",
            'numpyro.sample("alignment", sites, obs=alignment)',
        ]
        description = f"{parts[-1].name}, with {' and '.join(part.name for part in parts[:-1])}"
        text = _SCRIPT.format(
            description=description,
            constants=constants,
            arguments="alignment" if tips is None else "alignment, tips",
            body=indent("\n".join(body), "    "),
            population=population,
            reading=indent("\n".join(self._reading(alignment)), "    "),
            seed=seed,
        )
        return Part(description, text)

    def _span(self, tips: TipDates) -> float:
        has_signal = tips.earliest.max() > tips.latest.min()
        if not (has_signal or self.clock_rate):
            raise InputError(
                f"By {tips.source}, all the taxa may have been sampled at one time, which says "
                "nothing of the clock's rate. Give --clock-rate, or leave the dates out."
            )
        at_given_rate = _USUAL_DIVERGENCE / (self.clock_rate or math.inf)
        return max(float(np.ptp(tips.midpoints)), 0.0 if has_signal else at_given_rate)

    def _reading(self, alignment: Alignment) -> list[str]:
        lines = [f"alignment = phylo.read_alignment({str(self.file)!r})"]
        if alignment.alphabet.name == "standard":
            lines.append("alignment = alignment.select_sites(alignment.is_variable())")
        if self.dates:
            lines.append(f"tips = phylo.read_dates({str(self.dates)!r}, taxa=alignment.taxa)")
        elif self.dates_in_names:
            lines.append("tips = phylo.TipDates.from_names(alignment.taxa)")
        elif self.is_dated:
            lines.append("tips = phylo.TipDates(alignment.taxa, [0.0] * len(alignment.taxa))")
        return lines
