"""Compare log likelihoods with IQ-TREE's, with the tree, its lengths and all parameters fixed.

    python validation/likelihood_peers.py DATA --iqtree iqtree2

DATA has the folders alignments/, large/, partitioned/ and protein/. Codons and morphological
characters are simulated. IQ-TREE 2.0 cannot fix the parameters of its codon and unrestricted
models, so there we take the values that it fitted. The exit status is 1 if either back end differs
by over 1e-6, relative.
"""

import argparse
import gzip
import re
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpyro
from jax import random

import numpyro_phylo as phylo
from numpyro_phylo.data.codons import sense_codons

TOLERANCE = 1e-6
RATES, FREQS = np.array([1.3, 4.1, 0.7, 0.9, 5.2, 1.0]), np.array([0.31, 0.19, 0.23, 0.27])


class Part(NamedTuple):
    """Some sites, with one model as IQ-TREE spells it and as we do."""

    alignment: phylo.Alignment
    iqtree_model: str
    substitution: Any  # or a function that makes one from IQ-TREE's checkpoint
    site_rates: Any = None
    options: dict[str, Any] | None = None  # for PhyloCTMC


class Case(NamedTuple):
    name: str
    parts: list[Part]
    iqtree_options: tuple[str, ...] = ()
    rooted: bool = False


def braces(*values: Any) -> str:
    return "{" + ",".join(map(str, np.hstack(values).tolist())) + "}"


GTR = f"GTR{braces(RATES[:5])}+F{braces(FREQS)}"


def fixed_tree(taxa: tuple[str, ...], rooted: bool = False) -> phylo.Tree:
    """Seeded. Every length is well above the least that IQ-TREE allows."""
    prior = phylo.UniformTree(taxa, numpyro.distributions.Uniform(0.002, 0.1))
    tree = prior.sample(random.key(0))
    if not rooted:
        return tree
    parent = np.append(tree.parent, np.int32(-1))
    parent[[0, -2]] = tree.num_nodes
    return phylo.Tree(parent, np.append(tree.branch_lengths, 0.07), taxa)


def simulate(substitution: Any, num_sites: int) -> tuple[tuple[str, ...], np.ndarray]:
    taxa = tuple(f"t{i}" for i in range(12))
    sites = phylo.PhyloCTMC(fixed_tree(taxa), substitution, num_sites)
    return taxa, np.asarray(sites.sample(random.key(1)))


def fitted(checkpoint: str, name: str) -> np.ndarray:
    return np.fromstring(re.findall(rf"^ {name}: (.*)", checkpoint, re.MULTILINE)[0], sep=",")


def fitted_matrix(checkpoint: str) -> phylo.RateMatrix:
    matrix = np.zeros((4, 4))
    matrix[~np.eye(4, dtype=bool)] = fitted(checkpoint, "rates")
    return phylo.RateMatrix(matrix)


def fitted_codons(freqs: Any, code: int, checkpoint: str) -> phylo.GY94:
    return phylo.GY94(*fitted(checkpoint, "kappa"), *fitted(checkpoint, "omega"), freqs, code)


def nucleotide_cases(alignment: phylo.Alignment) -> Iterator[Case]:
    gtr, gamma, freqs = phylo.GTR(RATES, FREQS), phylo.GammaRates(0.6, 4), f"+F{braces(FREQS)}"
    free = phylo.FreeRates([0.2, 1.0, 3.0], [0.5, 0.3, 0.2])
    models = {
        "JC69": ("JC", phylo.JC69()),
        "K80": ("K2P{3.7}", phylo.K80(3.7)),
        "F81": ("F81" + freqs, phylo.F81(FREQS)),
        "HKY": ("HKY{3.7}" + freqs, phylo.HKY(3.7, FREQS)),
        "TN93": ("TN{2.5,6.0}" + freqs, phylo.TN93(2.5, 6.0, FREQS)),
        "GTR": (GTR, gtr),
        "GTR+G4": (GTR + "+G4{0.6}", gtr, gamma),
        "GTR+G8": (GTR + "+G8{0.1}", gtr, phylo.GammaRates(0.1, 8)),
        "GTR+I": (GTR + "+I{0.3}", gtr, phylo.InvariantSites(0.3)),
        "GTR+I+G4": (GTR + "+I{0.3}+G4{0.6}", gtr, phylo.InvariantSites(0.3, gamma)),
        "GTR+R3": (GTR + "+R3{0.5,0.2,0.3,1.0,0.2,3.0}", gtr, free),
        "RateMatrix, reversible": (GTR, phylo.RateMatrix(7 * gtr.rate_matrix())),
    }
    for name, model in models.items():
        yield Case(name, [Part(alignment, *model)])
    medians = Part(alignment, GTR + "+G4{0.6}", gtr, phylo.GammaRates(0.6, 4, median=True))
    yield Case("GTR+G4, medians", [medians], ("-gmedian",))

    unrestricted = Part(alignment, "UNREST", fitted_matrix)
    yield Case("RateMatrix, not reversible", [unrestricted], rooted=True)

    variable = alignment.select_sites(alignment.is_variable())
    conditioned = Part(variable, GTR + "+ASC+G4{0.6}", gtr, gamma, {"variable_only": True})
    yield Case("GTR+G4+ASC", [conditioned])
    counts = [310, 120, 270, 405]
    counted = Part(variable, GTR + "+G4{0.6}", gtr, gamma, {"constant_counts": counts})
    yield Case("GTR+G4, constant counts", [counted], ("-fconst", ",".join(map(str, counts))))


def ambiguous_cases(alignment: phylo.Alignment, model: str, substitution: Any) -> Iterator[Case]:
    """A tenth of the cells take any code of the alphabet."""
    rng, codes = np.random.default_rng(0), np.asarray(alignment)
    anything = rng.integers(len(alignment.alphabet.symbols), size=codes.shape)
    codes = np.where(rng.random(codes.shape) < 0.1, anything, codes)
    noisy = phylo.Alignment(alignment.taxa, codes, alignment.alphabet)
    part = Part(noisy, model + "+G4{0.6}", substitution, phylo.GammaRates(0.6))
    yield Case(f"Every {alignment.alphabet.name} ambiguity code", [part])


def protein_cases(alignment: phylo.Alignment) -> Iterator[Case]:
    freqs, gamma = alignment.frequencies(), phylo.GammaRates(0.6)
    for model in phylo.LG, phylo.WAG, phylo.JTT:
        name = model.__name__
        yield Case(name, [Part(alignment, name, model())])
        with_freqs = Part(alignment, f"{name}+F{braces(freqs)}+G4{{0.6}}", model(freqs), gamma)
        yield Case(f"{name}+F+G4", [with_freqs])


def morphology_cases() -> Iterator[Case]:
    for num_states in 2, 3, 5:
        model = phylo.Mk(num_states)
        alignment = phylo.Alignment(*simulate(model, 500), phylo.Alphabet("01234"[:num_states]))
        name, kind = ("JC2", "BIN") if num_states == 2 else ("MK", "MORPH")
        yield Case(f"Mk({num_states})", [Part(alignment, name, model)], ("-st", kind))
        variable = alignment.select_sites(alignment.is_variable())
        conditioned = Part(variable, name + "+ASC", model, options={"variable_only": True})
        yield Case(f"Mk({num_states})+ASC", [conditioned], ("-st", kind))


def codon_cases() -> Iterator[Case]:
    for code in 1, 2:
        taxa, codes = simulate(phylo.GY94(2.5, 0.3, genetic_code=code), 400)
        alignment = phylo.Alignment(taxa, codes, phylo.Alphabet(sense_codons(code)))
        bases = np.array([list(codon) for codon in sense_codons(code)])[codes.ravel()]
        by_position = (bases[..., None] == np.array(list("ACGT"))).mean(axis=0)
        for name, freqs in ("FQ", None), ("F3X4", phylo.codon_frequencies(by_position, code)):
            part = Part(alignment, f"GY+{name}", partial(fitted_codons, freqs, code))
            yield Case(f"GY94+{name}, genetic code {code}", [part], ("-st", f"CODON{code}"))


def partitioned_case(folder: Path) -> Case:
    alignment = phylo.read_alignment(folder / "cynipid.fasta")
    ranges = re.findall(r"(\d+)-(\d+)", (folder / "cynipid.partitions.txt").read_text())
    models = [
        (GTR + "+G4{0.4}", phylo.GTR(RATES, FREQS), phylo.GammaRates(0.4)),
        ("K2P{5.0}+I{0.4}", phylo.K80(5.0), phylo.InvariantSites(0.4)),
        (f"HKY{{2.0}}+F{braces(FREQS[::-1])}", phylo.HKY(2.0, FREQS[::-1])),
        ("JC+G4{1.5}", phylo.JC69(), phylo.GammaRates(1.5)),
    ]
    parts = [
        Part(alignment.select_sites(slice(int(first) - 1, int(last))), *model)
        for (first, last), model in zip(ranges, models, strict=True)
    ]
    return Case("Four partitions", parts)


def all_cases(folder: Path) -> Iterator[Case]:
    dna = phylo.read_alignment(folder / "alignments/DS1.fasta")
    protein = phylo.read_alignment(folder / "protein/rl5.fasta")
    large = phylo.read_alignment(folder / "large/dna1288.fasta.gz")
    gtr = phylo.GTR(RATES, FREQS)
    yield from nucleotide_cases(dna)
    yield from ambiguous_cases(dna, GTR, gtr)
    yield from protein_cases(protein)
    yield from ambiguous_cases(protein, "LG", phylo.LG())
    yield from morphology_cases()
    yield from codon_cases()
    yield partitioned_case(folder / "partitioned")
    yield Case("GTR+G4, 1,288 taxa", [Part(large, GTR + "+G4{0.6}", gtr, phylo.GammaRates(0.6))])


def ours(case: Case, tree: phylo.Tree, backend: Any, checkpoint: str) -> float:
    total = 0.0
    for alignment, _, substitution, site_rates, options in case.parts:
        model = substitution(checkpoint) if callable(substitution) else substitution
        sites = phylo.PhyloCTMC(
            tree, model, alignment.num_sites, site_rates, backend=backend, **options or {}
        )
        total += float(sites.log_prob(alignment).sum())
    return total


def theirs(case: Case, tree: phylo.Tree, iqtree: str, folder: Path) -> tuple[float, str]:
    """IQ-TREE's log likelihood, and its checkpoint."""
    names = [f"t{i}" for i in range(len(tree.taxa))]  # IQ-TREE rewrites names with punctuation.
    (folder / "tree").write_text(phylo.Tree(tree.parent, tree.branch_lengths, names).to_newick())
    for number, part in enumerate(case.parts):
        rows = zip(names, part.alignment.sequences().values(), strict=True)
        (folder / f"part{number}").write_text("".join(f">{name}\n{row}\n" for name, row in rows))
    if len(case.parts) == 1:
        data = ["-s", "part0", "-m", case.parts[0].iqtree_model]
    else:
        charsets = "".join(f"charset p{i} = part{i}: *;\n" for i in range(len(case.parts)))
        models = ", ".join(f"{part.iqtree_model}: p{i}" for i, part in enumerate(case.parts))
        text = f"#nexus\nbegin sets;\n{charsets}charpartition all = {models};\nend;\n"
        (folder / "parts.nex").write_text(text)
        data = ["-q", "parts.nex"]
    fixed = ["-te", "tree", "-blfix", "-keep-ident", "-nt", "1", "-seed", "1", "-pre", "out"]
    command = [iqtree, *data, *fixed, *case.iqtree_options]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"{case.name}: IQ-TREE failed.\n{run.stdout[-1000:]}{run.stderr}")
    report = (folder / "out.iqtree").read_text()
    checkpoint = gzip.decompress((folder / "out.ckp.gz").read_bytes()).decode()
    return float(re.findall(r"Log-likelihood of the tree: (\S+)", report)[0]), checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--iqtree", default="iqtree2", help="a command, or an absolute path")
    parser.add_argument("--cases", default="", help="a regular expression for their names")
    args = parser.parse_args()
    numpyro.enable_x64()

    print("| Model | IQ-TREE | Ours | Relative difference, compiled | The same, JAX |")
    print("| --- " * 5 + "|")
    mismatches = []
    for case in all_cases(args.data):
        if not re.search(args.cases, case.name):
            continue
        tree = fixed_tree(case.parts[0].alignment.taxa, case.rooted)
        with tempfile.TemporaryDirectory() as folder:
            expected, checkpoint = theirs(case, tree, args.iqtree, Path(folder))
        found = np.array([ours(case, tree, backend, checkpoint) for backend in ("compiled", "jax")])
        errors = abs(found / expected - 1)
        cells = case.name, f"{expected:.4f}", f"{found[0]:.4f}", *(f"{x:.0e}" for x in errors)
        print("| " + " | ".join(cells) + " |", flush=True)
        if not (errors <= TOLERANCE).all():
            mismatches.append(case.name)
    if mismatches:
        raise SystemExit(f"These differ from IQ-TREE by over {TOLERANCE}: {'; '.join(mismatches)}.")


if __name__ == "__main__":
    main()
