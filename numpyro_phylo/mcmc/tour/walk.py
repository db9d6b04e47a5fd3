"""The state that the moves of one block share.

A move is a named tuple of settings with a compiled ``attempt(walk, settings)``, which returns an
outcome. It finds every message pointing toward the focal branch, and leaves them so. It must be
reversible, and treat all node numbers and both orders of a node's neighbours alike.
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour.guide import note_change
from numpyro_phylo.mcmc.tour.links import is_tip
from numpyro_phylo.mcmc.tour.messages import forget, gather, incoming, message, store
from numpyro_phylo.mcmc.tour.partials import rescale, score
from numpyro_phylo.target.priors import LOG_GRID

NO_PROPOSAL, REJECTED, ACCEPTED = 0, 1, 2

_FIRST, _SPACING = float(LOG_GRID[0]), float(LOG_GRID[1] - LOG_GRID[0])


class Walk(NamedTuple):
    """Pass it `by_reference`."""

    links: Any
    partials: Any
    messages: Any
    prior: Any
    clock: Any  # These two are empty unless the tree is dated.
    timeline: Any
    guide: Any
    places: Any
    region: Any
    rng: Any
    step_size: float  # of a length's square root
    power: float  # of the likelihood
    is_learning: bool
    behind: int  # The focal branch, which the walker crosses from `behind` to `ahead`.
    ahead: int
    total_length: float
    likelihood: float  # Its log.
    gain: float  # How much the moves so far have raised the surrogate's log density.
    benefit: float  # How much they have done for the estimates of split probabilities.


@inlined
def sweep_length(walk: Any) -> int:
    """The tour crosses each branch in both directions."""
    return 2 * (len(walk.links.order) - 1)


@inlined
def turn_messages(walk: Any) -> None:
    gather(walk.messages, walk.behind, walk.ahead)
    gather(walk.messages, walk.ahead, walk.behind)


@inlined
def sender_and_receiver(walk: Any) -> tuple[int, int]:
    """The ends of the focal branch. The second is no tip."""
    if is_tip(walk.links, walk.ahead):
        return walk.ahead, walk.behind
    return walk.behind, walk.ahead


@compiled
def current_likelihood(walk: Any) -> float:
    sender, receiver = sender_and_receiver(walk)
    left, right = incoming(walk.messages, receiver, sender)
    return score(walk.partials, message(walk.messages, sender, receiver), left, right)


@inlined
def keep_across(walk: Any, spare: int, sender: int, receiver: int) -> None:
    """After a change at the focal branch, store the new message across it."""
    rescale(walk.partials, walk.messages.ledger.spare[spare])
    store(walk.messages, spare, sender, receiver)
    forget(walk.messages, receiver)


@inlined
def adopt(walk: Any, likelihood: float, prior_gain: float) -> None:
    walk.gain += walk.power * (likelihood - walk.likelihood) + prior_gain
    walk.likelihood = likelihood


@compiled
def metropolis(walk: Any, likelihood: float, prior_gain: float, hastings: float) -> bool:
    """Decide on a proposal, given its log likelihood and the logs of the other two ratios."""
    log_ratio = walk.power * (likelihood - walk.likelihood) + prior_gain + hastings
    if not random.uniform(walk.rng) < math.exp(log_ratio):
        return False
    adopt(walk, likelihood, prior_gain)
    return True


@inlined
def count_split(walk: Any, key: Any) -> None:
    if walk.is_learning:
        walk.benefit += note_change(walk.guide, key)


@compiled
def interpolate(table: Any, length: float) -> float:
    """Below the grid the line goes on, since densities near zero are mostly powers."""
    position = (math.log(length if length > 1e-300 else 1e-300) - _FIRST) / _SPACING
    position = min(position, len(table) - 1.0)
    cell = max(min(int(position), len(table) - 2), 0)
    return table[cell] + (position - cell) * (table[cell + 1] - table[cell])


@compiled
def branch_prior(walk: Any, ends_in_tip: bool, length: float) -> float:
    """The prior's term for a branch of this length."""
    if not walk.prior.lowest < length < walk.prior.highest:
        return -math.inf
    return interpolate(walk.prior.terms.tip if ends_in_tip else walk.prior.terms.inner, length)


@compiled
def total_prior_gain(walk: Any, change: float) -> float:
    """How much the prior's term for the total length gains if that changes by so much."""
    table = walk.prior.terms.total
    return interpolate(table, walk.total_length + change) - interpolate(table, walk.total_length)
