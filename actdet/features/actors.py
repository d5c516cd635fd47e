"""The streams of a view that follows an actor: its own, where it is, and the nearest other's."""

from collections.abc import Mapping

import numpy as np

from actdet.features.pooling import weighted_sum
from actdet.sources import View
from actdet.support.arrays import Floats, beside
from actdet.timeline import Region
from actdet.tracks import RATE, SQUARE

SPREAD = 0.7 / SQUARE  # of the weights, where the square reaches from -1 to 1


def pooled_at_the_middle(feature_map: Floats) -> Floats:
    """From rows × height × width × channels to rows × channels."""
    down, across = (
        np.exp(-np.square(((np.arange(n) + 0.5) / n * 2 - 1) / SPREAD) / 2, dtype=np.float32)
        for n in feature_map.shape[1:3]
    )
    weights = np.outer(down / down.sum(), across / across.sum())
    return weighted_sum(beside(feature_map, weights[None]), feature_map)


def position_of(view: Region, times: Floats, is_mirrored: bool) -> Floats:
    """At each time: presence, the place in the view's box, and the size, velocity and speed.

    The last three are in the actor's lengths, so they mean the same near and far.
    """
    rows = np.zeros((len(times), 8), np.float32)
    corner, size = np.reshape(view.box, (2, 2))
    for track in view.tracks:
        ticks = np.floor(times * RATE).astype(int) - track.first
        at = np.flatnonzero((ticks >= 0) & (ticks < len(track.boxes)))
        at = at[track.is_present[ticks[at]]]
        own = np.column_stack([track.boxes[:, 2:], track.velocities, track.speeds])
        place = (track.centres[ticks[at]] - corner) / size * 2 - 1
        rows[at] = np.column_stack(
            [np.ones(len(at)), place, np.arcsinh(own[ticks[at]] / max(track.length, 1))]
        )
    rows[:, [1, 5]] *= -1 if is_mirrored else 1
    return rows


def nearest_other(view: View, streams: Mapping[View, list[Floats]]) -> Floats:
    """Takes each view's actor and position. Gives both of the nearest other, and the way to it."""
    actor, position = streams[view]
    rows = np.zeros((len(actor), actor.shape[1] + position.shape[1] + 3), actor.dtype)
    nearest = np.full(len(actor), np.inf)
    for other, (its_actor, its_position) in streams.items():
        if other and view and other != view and other.box == view.box:
            way = its_position[:, 1:3] - position[:, 1:3]
            distance = np.hypot(*way.T)
            at = (distance < nearest) & (its_position[:, 0] * position[:, 0] > 0)
            rows[at] = np.column_stack([x[at] for x in (its_actor, its_position, way, distance)])
            nearest[at] = distance[at]
    return rows
