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
from numpyro_phylo.diagnostics.summary_tree import summary_tree
from numpyro_phylo.diagnostics.to_arviz import to_arviz, write_netcdf
from numpyro_phylo.io.files import remove_drafts, write_lines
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
        method = self.method or ("mcc" if posterior.splits().rooted else "majority")
        tree = summary_tree(posterior, method)
        if self.outgroup:
            try:
                return rooted(tree, self.outgroup), f"{METHODS[method]}, rooted by the outgroup."
            except InputError as error:  # That must not cost a long run its results.
                warnings.warn(f"{error} The tree is left unrooted.", stacklevel=1)
        return tree, f"{METHODS[method]}."


def write_results(report: Report, options: SummaryOptions, folder: Path) -> Tree | None:
    """The files that both commands write. It gives the summary tree."""
    paths = [folder / name for name in ("posterior.nc", "summary.nex", "report.html")]
    for path in paths:
        remove_drafts(path)
    write_netcdf(to_arviz(report.posterior, log_likelihood=False), paths[0])
    tree, caption = options.tree(report.posterior)
    if tree is not None:
        write_trees(tree, paths[1])
    else:
        paths[1].unlink(missing_ok=True)
    write_lines([report._replace(summary=tree, summary_caption=caption).html()], paths[2])
    return tree


def show(tree: Tree | None, conclusion: object, folder: Path) -> None:
    if tree is not None and len(tree.taxa) <= _MOST_TAXA_DRAWN:
        click.echo(f"{draw_tree(tree)}\n")
    click.echo(f"{conclusion}\n\nThe report is {folder / 'report.html'}, beside the other results.")
