"""Writing a posterior's files, and telling the terminal."""

import warnings
from pathlib import Path
from typing import NamedTuple

import click

from numpyro_phylo.cli.report import Report
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import find_taxa
from numpyro_phylo.diagnostics.consensus import Method
from numpyro_phylo.diagnostics.drawing import draw_tree
from numpyro_phylo.diagnostics.posterior import Posterior
from numpyro_phylo.diagnostics.summary_tree import summary_tree, usual_method
from numpyro_phylo.diagnostics.to_arviz import to_arviz, write_netcdf
from numpyro_phylo.io.files import write_lines
from numpyro_phylo.io.trees import write_trees
from numpyro_phylo.trees.rooting import rooted
from numpyro_phylo.trees.tree import Tree

METHODS = {
    "majority": "The majority-rule consensus",
    "greedy": "The greedy consensus",
    "mcc": "The tree of maximum clade credibility",
    "ccd0": "The CCD0 tree",
}

_MOST_TAXA_DRAWN = 40


class SummaryOptions(NamedTuple):
    method: Method | None
    outgroup: tuple[str, ...]

    def check(self, taxa: tuple[str, ...], is_dated: bool) -> None:
        find_taxa(self.outgroup, taxa, "--outgroup: the tree")
        if self.outgroup and is_dated:
            raise InputError("A dated tree has its own root. Leave out --outgroup.")

    def tree(self, posterior: Posterior) -> tuple[Tree | None, str]:
        """With its caption."""
        if len(posterior.tree_sites) != 1:
            return None, ""
        splits = posterior.splits()
        method = self.method or usual_method(splits)
        try:
            tree = summary_tree(posterior, method, rooted=splits.rooted)
        except ValueError:
            if method != "ccd0":
                raise
            warnings.warn("These trees are too varied for a CCD0 tree.", stacklevel=1)
            return self._replace(method=None).tree(posterior)
        if self.outgroup and splits.rooted:
            warnings.warn("A dated tree has its own root, so --outgroup is not used.", stacklevel=1)
        elif self.outgroup:
            try:
                return rooted(tree, self.outgroup), f"{METHODS[method]}, rooted by the outgroup."
            except InputError as error:  # That must not cost a long run its results.
                warnings.warn(f"{error} The tree is left unrooted.", stacklevel=1)
        return tree, f"{METHODS[method]}."


def write_posterior(posterior: Posterior, folder: Path) -> None:
    write_netcdf(to_arviz(posterior, log_likelihood=False), folder / "posterior.nc")


def write_summary(report: Report, options: SummaryOptions, folder: Path, conclusion: str) -> None:
    """The summary tree and the report."""
    tree, caption = options.tree(report.posterior)
    if tree is not None:
        write_trees(tree, folder / "summary.nex")
    else:
        (folder / "summary.nex").unlink(missing_ok=True)
    write_lines([report.html(tree, caption)], folder / "report.html")
    if tree is not None and len(tree.taxa) <= _MOST_TAXA_DRAWN:
        click.echo(f"{draw_tree(tree)}\n")
    click.echo(f"{conclusion}\n\nThe report is {folder / 'report.html'}, beside the other results.")
