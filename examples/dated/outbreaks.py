"""An outbreak simulated person by person, with the tree of those who are sampled."""

import numpy as np

import numpyro_phylo as phylo
from examples.dated.cases import WEEK


def spread(rng, numbers, generation_time):
    """From one infection in week zero: the week of each, and who passed it on."""
    weeks, sources = np.zeros(1, int), np.full(1, -1)
    weights = np.r_[0.0, generation_time, np.zeros(len(numbers))]
    for week, number in enumerate(numbers[1:], 1):
        new = np.repeat(np.arange(len(weeks)), rng.poisson(number * weights[week - weeks]))
        weeks, sources = np.append(weeks, np.full(len(new), week)), np.append(sources, new)
    return weeks, sources


def outbreak(rng, dates, numbers, generation_time, tips):
    """Infections in each week, and the tree. Outbreaks that cannot give the samples are redrawn.

    :param dates: the middle of each week.
    :param numbers: R in each week.
    :param tips: each is someone who was infected in the week before that of its date.
    """
    wanted = np.round((tips.midpoints - dates[0]) / WEEK).astype(int) - 1
    while True:
        weeks, sources = spread(rng, numbers, generation_time)
        infections = np.bincount(weeks, minlength=len(dates))
        if (infections >= 5 * np.bincount(wanted, minlength=len(dates))).all():
            break
    sampled = []
    for week in wanted:
        sampled.append(rng.choice(np.setdiff1d(np.flatnonzero(weeks == week), sampled)))
    infected = dates[weeks] + WEEK * rng.uniform(-0.5, 0.5, len(weeks))
    return infections, sampled_tree(tips, sampled, sources, tips.present - infected)


def sampled_tree(tips, sampled, sources, infected):
    """Back in time, a lineage passes to its host's source, and joins any that is there."""
    heights = list(tips.present - tips.midpoints)
    parent, lineage_in = np.full(2 * len(sampled) - 1, -1, np.int32), {}
    events = [(heights[tip], person, tip) for tip, person in enumerate(sampled)]
    events += [(infected[person], person, -1) for person in range(1, len(sources))]
    for height, person, tip in sorted(events):
        node, host = (tip, person) if tip >= 0 else (lineage_in.pop(person, -1), sources[person])
        if node >= 0 and host in lineage_in:
            parent[[node, lineage_in[host]]] = lineage_in[host] = len(heights)
            heights.append(height)
        elif node >= 0:
            lineage_in[host] = node
    return phylo.TimeTree(parent, np.array(heights), tips.taxa, tips.present)
