"""The partial likelihoods that moves keep up to date as they change the tree.

Each node stores one message, and the neighbour that it was sent to. It is recomputed only when it
is wanted in another direction.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour import clades
from numpyro_phylo.mcmc.tour.links import is_tip, length_between, other_neighbours, slot_of
from numpyro_phylo.mcmc.tour.partials import carry, carry_from_tip, rescale
from numpyro_phylo.mcmc.tour.pool import ONES

_STALE = -1


class Ledger(NamedTuple):
    stored: Any  # (nodes,): the buffer with each node's message
    toward: Any  # (nodes,): the slot that it was sent through
    spare: Any  # The buffers that moves may write in.
    pending: Any  # (nodes, 2): a stack of messages to recompute


def ledger_memory(num_nodes: int, num_buffers: int) -> Ledger:
    shapes = (num_nodes,), (num_nodes,), (num_buffers - num_nodes - 1,), (num_nodes, 2)
    return Ledger(*(jax.ShapeDtypeStruct(shape, np.int64) for shape in shapes))


class Messages(NamedTuple):
    """Pass it `by_reference`, as its own fields are."""

    links: Any
    partials: Any
    ledger: Any
    index: Any


@compiled
def reset(messages: Any) -> None:
    ledger = messages.ledger
    for node in range(len(ledger.stored)):
        ledger.stored[node], ledger.toward[node] = ONES + 1 + node, _STALE
    for i in range(len(ledger.spare)):
        ledger.spare[i] = ONES + 1 + len(ledger.stored) + i
    clades.clear(messages.index)


@inlined
def forget(messages: Any, node: int) -> None:
    messages.ledger.toward[node] = _STALE
    clades.file_under(messages.index, node, clades.NO_KEY)


@inlined
def key_behind(messages: Any, node: int) -> Any:
    """The taxa that a node's message speaks for."""
    return messages.index.keys[node]


@inlined
def receiver_of(messages: Any, node: int) -> int:
    return int(messages.links.neighbours[node, messages.ledger.toward[node]])


@inlined
def _is_sent(messages: Any, node: int, receiver: int) -> bool:
    return messages.ledger.toward[node] != _STALE and receiver_of(messages, node) == receiver


@compiled
def message(messages: Any, sender: int, receiver: int) -> int:
    """The buffer with the message between two neighbours. Its inputs must be up to date."""
    buffer = messages.ledger.stored[sender]
    if not _is_sent(messages, sender, receiver):
        send(messages, buffer, sender, receiver, length_between(messages.links, sender, receiver))
        rescale(messages.partials, buffer)
        _mark_sent(messages, sender, receiver)
    return buffer


@compiled
def gather(messages: Any, receiver: int, other: int) -> None:
    """Bring up to date the messages that a node gets from its neighbours, except from `other`."""
    links, pending, height = messages.links, messages.ledger.pending, 1
    pending[0, 0], pending[0, 1] = receiver, other
    while True:
        node, target, waiting = pending[height - 1, 0], pending[height - 1, 1], height
        if not is_tip(links, node):
            for source in other_neighbours(links, node, target):
                if not _is_sent(messages, source, node):
                    pending[height, 0], pending[height, 1] = source, node
                    height += 1
        if height == 1:
            return
        if height == waiting:
            message(messages, node, target)
            height -= 1


@compiled
def store(messages: Any, spare: int, sender: int, receiver: int) -> None:
    """Make what is in a spare buffer, already rescaled, the sender's message."""
    ledger = messages.ledger
    ledger.stored[sender], ledger.spare[spare] = ledger.spare[spare], ledger.stored[sender]
    _mark_sent(messages, sender, receiver)


@inlined
def _mark_sent(messages: Any, sender: int, receiver: int) -> None:
    messages.ledger.toward[sender] = slot_of(messages.links, sender, receiver)
    key = messages.partials.labels.key[messages.ledger.stored[sender]]
    clades.file_under(messages.index, sender, key)


@inlined
def incoming(messages: Any, node: int, other: int) -> tuple[int, int]:
    """The buffers that an inner node joins when it sends to `other`."""
    left, right = other_neighbours(messages.links, node, other)
    return messages.ledger.stored[left], messages.ledger.stored[right]


@compiled
def send(messages: Any, out: int, sender: int, receiver: int, length: float) -> None:
    """What the sender would tell the receiver over this length. Its inputs must be up to date."""
    if is_tip(messages.links, sender):
        carry_from_tip(messages.partials, out, sender, length)
    else:
        left, right = incoming(messages, sender, receiver)
        carry(messages.partials, out, left, right, length)
