"""The $P recogniser of Vatavu, Anthony and Wobbrock (2012), the baseline for `teach`.

A drawing is 32 points at even steps along its strokes. Two are matched greedily, from several
starts and both ways round, and the earlier pairs of a match weigh more.
"""

import numba
import numpy as np

POINT_COUNT = 32


def make_point_cloud(sketch):
    """Resample `sketch` to `POINT_COUNT` points, centred and scaled to unit size."""
    steps = np.hypot(*np.diff(sketch.points, axis=0).T)
    steps[sketch.offsets[1:-1] - 1] = 0  # the pen is lifted
    arc_lengths = np.append(0, steps.cumsum())
    sample_positions = np.linspace(0, arc_lengths[-1], POINT_COUNT)
    points = np.stack(
        [np.interp(sample_positions, arc_lengths, axis) for axis in sketch.points.T], 1
    )
    return (points - points.mean(0)) / (np.ptp(points, axis=0).max() or 1)


@numba.njit
def find_nearest_template(query, templates):
    """Return the index of the point cloud in `templates` that is nearest to `query`."""
    best_index, min_distance = 0, np.inf
    for index, template in enumerate(templates):
        for start in range(0, POINT_COUNT, int(POINT_COUNT**0.5)):
            one_way = _match_greedily(query, template, start, min_distance)
            distance = min(one_way, _match_greedily(template, query, start, min_distance))
            if distance < min_distance:
                best_index, min_distance = index, distance
    return best_index


@numba.njit
def _match_greedily(first, second, start, max_distance):
    """Return the weighted matching distance, stopping early once it reaches `max_distance`."""
    is_matched, total = np.zeros(POINT_COUNT, np.bool_), 0.0
    for step in range(POINT_COUNT):
        x, y = first[(start + step) % POINT_COUNT]
        match_index, min_squared_distance = 0, np.inf
        for index in range(POINT_COUNT):
            squared_distance = (x - second[index, 0]) ** 2 + (y - second[index, 1]) ** 2
            if squared_distance < min_squared_distance and not is_matched[index]:
                match_index, min_squared_distance = index, squared_distance
        is_matched[match_index] = True
        total += (1 - step / POINT_COUNT) * min_squared_distance**0.5
        if total >= max_distance:
            break
    return total
