"""Where each edge of a DAG reads and writes its messages.

A node has a *slot* for the message from above, and one for that from each side. A taxon keeps its
data in the slot of its first side. So an edge lies between four messages, two at each end. It joins
the two at one end, carries them along, and adds them to a slot at the other.
"""

from typing import Any

import numpy as np

from numpyro_phylo.subsplits.edges import SOURCE

#: Slots for a message of ones, for what lies above the root subsplits, and for all that they send.
ONES, ROOT, TOTAL, _FIRST_OF_NODES = range(4)
NO_SLOT = -1
#: The columns of a wiring: the four slots that an edge reads, and the two that it adds to.
ABOVE, SISTER, LEFT, RIGHT, ROOTWARD, LEAFWARD = range(6)


def first_slot(node: Any) -> Any:
    """That from above. The two sides follow."""
    return _FIRST_OF_NODES + 3 * node


def wire(parent: np.ndarray, side: np.ndarray, child: np.ndarray, num_taxa: int) -> np.ndarray:
    """Shape (edges, 6)."""
    upper, lower = first_slot(parent), first_slot(child)
    is_root, is_leaf = parent == SOURCE, child < num_taxa
    columns = (
        np.where(is_root, ROOT, upper),
        np.where(is_root, ONES, upper + 2 - side),
        lower + 1,
        np.where(is_leaf, ONES, lower + 2),
        np.where(is_root, TOTAL, upper + 1 + side),
        np.where(is_leaf, NO_SLOT, lower),
    )
    return np.stack(columns, axis=1).astype(np.int32)
