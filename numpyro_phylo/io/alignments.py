"""Reading and writing alignments."""

import io
import re
from collections import Counter
from itertools import accumulate, chain, groupby

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.alphabet import Alphabet
from numpyro_phylo.data.encoding import Dots, check_lengths, count_sites, encode
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa
from numpyro_phylo.io.files import TREE_FORMATS, FilePath, Input, open_input, write_lines
from numpyro_phylo.io.nexus import read_nexus
from numpyro_phylo.io.phylip import read_phylip
from numpyro_phylo.io.rows import Rows

_EXPECTED = "a FASTA, PHYLIP, NEXUS or Clustal alignment"


def read_alignment(
    path: FilePath, alphabet: Alphabet | None = None, *, dots: Dots | None = None
) -> Alignment:
    """Read a FASTA, PHYLIP, NEXUS or Clustal file, gzipped or not. Its content tells the format.

    :param alphabet: by default DNA, protein or standard characters, as the file declares or as
        its letters suggest.
    :param dots: whether "." is "missing" data or a "match" to the first sequence. It is needed
        only where the file leaves that unclear, and an error then asks for it.
    """
    readers = {
        "FASTA": _read_fasta,
        "PHYLIP": read_phylip,
        "NEXUS": read_nexus,
        "Clustal": _read_clustal,
    }
    with open_input(path, _EXPECTED) as file:
        if file.format not in readers:
            advice = (
                "Use read_tree or read_trees" if file.format in TREE_FORMATS else "Export FASTA"
            )
            raise InputError(f"{file.source} is a {file.format} file, not {_EXPECTED}. {advice}.")
        found = readers[file.format](file)
    taxa = checked_taxa([name for name, _ in found.rows], file.source)
    codes, alphabet = encode(
        taxa,
        [sequence for _, sequence in found.rows],
        file.source,
        alphabet or found.alphabet,
        dots or found.dots,
        found.symbols,
        found.usual_dots,
    )
    return Alignment(taxa, codes, alphabet, found.charsets, file.source)


def write_alignment(alignment: Alignment, path: FilePath) -> None:
    """Write FASTA, gzipped if the name ends in .gz. If that fails, an existing file is kept."""
    if len(set(map(len, alignment.alphabet.states))) > 1:
        raise InputError(
            f"{alignment.source}: the states {alignment.alphabet.states} differ in length, so a "
            "sequence of them could not be read back. Use an Alphabet of single characters."
        )
    for name in alignment.taxa:
        if name != name.strip() or "\n" in name or "\r" in name:
            raise InputError(
                f"{alignment.source}: FASTA cannot hold the name {name!r}. Remove its line breaks "
                "and the spaces at its ends."
            )
    write_lines((f">{name}\n{text}" for name, text in alignment.sequences().items()), path)


def _read_fasta(file: Input) -> Rows:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    lines = (line for line in map(str.strip, file.lines()) if line and line[0] not in ";#")
    rows = [(name.strip(), sequence) for name, sequence in SimpleFastaParser(lines)]

    # Text before the first header is a title, unless it is a sequence that lost its header.
    title = [line.strip() for line in file.title.split("\n") if line.strip()]
    lengths = accumulate(map(count_sites, reversed(title)))
    if title and title[-1][0] not in ";#":
        is_one_case = title[-1] in (title[-1].upper(), title[-1].lower())
        is_as_long = is_one_case and count_sites(rows[0][1]) in lengths
        if is_as_long or re.fullmatch(r"(?i)(?=.*[ACGT])[ACGTUN?\s-]{5,}", title[-1]):
            raise InputError(
                f"{file.source}: {title[-1][:40]!r}, before the first '>' on line "
                f"{file.first_line}, looks like a sequence. Put a line with '>' and its name above."
            )
    return Rows(rows)


def _read_clustal(file: Input) -> Rows:
    from Bio.AlignIO.ClustalIO import ClustalIterator

    # Biopython needs exact columns, blank lines and conservation marks; editors change all three.
    runs = groupby(file.lines()[1:], lambda line: bool(line.strip(" \t*:.")))
    blocks = [list(map(str.split, run)) for has_letters, run in runs if has_letters]
    lines = list(chain.from_iterable(blocks))
    for fields in lines:
        if len(fields) < 2 or (fields[2:] and not "".join(fields[2:]).isdecimal()):
            raise InputError(
                f"{file.source}: expected a name without spaces and then letters, found "
                f"{' '.join(fields)[:60]!r}. Correct or remove that line."
            )
    if not lines:
        return Rows([])
    lengths: Counter[str] = Counter()
    for name, letters, *_ in lines:
        lengths[name] += len(letters)
    names = [fields[0] for fields in blocks[0]]
    blocks_touch = len(lengths) > 1 and names == list(lengths) * (len(names) // len(lengths))
    if not blocks_touch:
        checked_taxa(names, file.source)
    check_lengths(list(lengths), list(lengths.values()), file.source)

    width = max(map(len, lengths))
    tidy = "".join(
        ("\n" if name == lines[0][0] else "") + f"{name:{width}} {letters}\n"
        for name, letters, *_ in lines
    )
    try:
        records = next(ClustalIterator(io.StringIO(f"CLUSTAL\n{tidy}")))
    except (ValueError, AssertionError, IndexError) as error:
        raise InputError(
            f"{file.source}: every block must list the same taxa in the same order, with rows of "
            f"one length. {error}"
        ) from None
    return Rows([(record.id, str(record.seq)) for record in records])
