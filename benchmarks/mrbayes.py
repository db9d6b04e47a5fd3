"""Running MrBayes on a case, and reading its logs."""

import contextlib
import re
import subprocess

import numpy as np

import numpyro_phylo as phylo
from benchmarks.cases import MRBAYES_MODELS

BEAGLE = (
    "set usebeagle=yes beagledevice=cpu beagleprecision=double beaglesse=yes beaglescaling=dynamic;"
)


def names(taxa):
    """MrBayes allows few characters in a name."""
    return [f"t{i}" for i in range(len(taxa))]


def script(genes, model, commands, trees=""):
    rows = zip(*(gene.sequences().values() for gene in genes), strict=True)
    matrix = "\n".join(
        f"{name} {''.join(row)}" for name, row in zip(names(genes[0].taxa), rows, strict=True)
    )
    ends = np.cumsum([gene.num_sites for gene in genes])
    setup = MRBAYES_MODELS[model]
    if len(genes) > 1:
        charsets = [f"g{i}" for i in range(len(genes))]
        spans = zip(charsets, [0, *ends], ends, strict=False)
        setup = f"""{" ".join(f"charset {name} = {a + 1}-{b};" for name, a, b in spans)}
            partition genes = {len(genes)}: {",".join(charsets)}; set partition=genes; {setup}
            unlink revmat=(all) statefreq=(all) shape=(all); prset applyto=(all) ratepr=variable;"""
    datatype = "protein" if genes[0].alphabet.num_states == 20 else "dna"
    return f"""#NEXUS
        begin data; dimensions ntax={len(genes[0].taxa)} nchar={ends[-1]};
        format datatype={datatype} gap=- missing=?; matrix\n{matrix}\n; end; {trees}
        begin mrbayes; set autoclose=yes nowarn=yes; {setup} {commands} end;"""


def run(program, text, folder, seconds=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.nex").write_text(text)
    with open(folder / "log", "w") as log, contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run([program, "run.nex"], cwd=folder, check=True, stdout=log, timeout=seconds)


def run_for(seconds, program, genes, case, num_chains, seed, folder, thinning=100):
    # On a large tree, a parsimony start saves MrBayes much time.
    options = "samplefreq=1000 starttree=parsimony" if case.is_large else f"samplefreq={thinning}"
    commands = f"""set seed={seed + 1} swapseed={seed + 1}; {BEAGLE}
        mcmc ngen=1000000000 nruns=1 nchains={num_chains} {options}
        printfreq=1000000 diagnfreq=1000000000 checkpoint=no;"""
    run(program, script(genes, case.model, commands), folder, seconds)


def read_logs(stem, taxa):
    """The trees, and the columns of the parameter log. A run may have been cut off in mid-line."""
    run = phylo.read_logs(f"{stem}.t", burn_in=0)
    trees = run.trees[0].with_taxa(names(taxa))
    columns = {name: values[0] for name, values in run.samples.items() if name != "tree"}
    return phylo.Tree(trees.parent, trees.branch_lengths, taxa), columns


def stepping_stone(program, genes, case, num_chains, num_generations, seed, folder):
    """The log evidence, from MrBayes's default ladder of 50 powers."""
    commands = f"""set seed={seed + 1} swapseed={seed + 1}; {BEAGLE}
        ss ngen={num_generations} nruns=1 nchains={num_chains} samplefreq=100
        printfreq=1000000 diagnfreq=1000000000 checkpoint=no;"""
    run(program, script(genes, case.model, commands), folder)
    table = (folder / "log").read_text().split("Marginal likelihood (ln)")[1]
    return float(re.search(r"-\d+\.\d+", table)[0])
