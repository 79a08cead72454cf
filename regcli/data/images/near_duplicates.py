"""Finding images that are copies of one photo: resized, recompressed, brightened, mirrored or turned on their side.

Each image gets a signature, its lowest spatial frequencies, and the distance of two images is 1 minus the correlation
of their signatures. A fixed threshold cannot serve both photos and sets in which all images look alike, such as
digits. So images form a group only if they are close to each other and also several times as far from every other
image.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from regcli.data.components import connected_components
from regcli.seeds import stream

FREQUENCIES = 16  # along each axis of a signature
MAX_DISTANCE = 0.11  # within a group
GAP = 4  # Every other image must be this many times as far away.
LEVELS = 14  # Groups are sought at this many distances, each smaller than the last by a factor of √2.
MAX_GROUP = 100  # More images than this are a kind of image, such as an empty frame, and not one photo.

SEARCH_FREQUENCIES = 11  # along each axis, for finding the pairs that are worth comparing
SEARCH_SIMILARITY = 0.8  # An image with no neighbour this similar in the search has no copy.
WINDOW, ORDERINGS, NEIGHBOURS = 256, 6, 4
BLOCK = 256  # images or pairs that are processed at once

_FREQUENCY = np.arange(FREQUENCIES)
# Amplitudes in photos fall as 1 / frequency. These weights even them out, and remove the mean brightness.
_WEIGHTS = np.hypot(_FREQUENCY[:, None], _FREQUENCY).astype(np.float32)
# Flipping an image along an axis changes the sign of its odd frequencies along that axis.
_SIGNS = [np.ones(FREQUENCIES), (-1.0) ** _FREQUENCY]
_FLIPS = np.stack([np.outer(down, across).ravel() for down in _SIGNS for across in _SIGNS], 1).astype(np.float32)


def compute_signatures(thumbnails: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return the lowest frequencies of each grey image's cosine transform, weighted and as bytes.

    They do not depend on the image's resolution. An image that is missing or of one colour gets zeros.
    """
    rows_by_shape = defaultdict(list)
    for row, thumbnail in enumerate(thumbnails):
        if thumbnail is not None:
            rows_by_shape[thumbnail.shape].append(row)
    raw = np.zeros((len(thumbnails), FREQUENCIES, FREQUENCIES), np.float32)
    for (height, width, _), rows in rows_by_shape.items():
        values = np.array([thumbnails[row] for row in rows], np.float32)[..., 0]
        raw[rows] = cosine_basis(height) @ values @ cosine_basis(width).T.copy()
    weighted = raw * _WEIGHTS
    peak = np.abs(weighted).max((1, 2), keepdims=True)
    peak[peak <= 2e-5 * np.abs(raw[:, :1, :1])] = np.inf  # Nothing but rounding errors is left of a flat image.
    return (weighted / peak * 127).round().astype(np.int8)


def restore_thumbnails(signatures: np.ndarray, side: int) -> np.ndarray:
    """Return the blurred images that packed signatures describe, up to their brightness and contrast."""
    basis = cosine_basis(side) * np.where(_FREQUENCY, 2, 1).astype(np.float32)[:, None]
    return basis.T @ (signatures / np.maximum(_WEIGHTS, 1)) @ basis


def group_near_duplicates(signatures: np.ndarray) -> np.ndarray:
    """Return a number for each image, which it shares with its near duplicates."""
    rows = np.flatnonzero(signatures.any((1, 2)))
    if len(rows) < 2:
        return np.arange(len(signatures))
    pairs = rows[_find_candidates(_search_features(signatures[rows]))]
    distances = _measure_distances(signatures, pairs[0], pairs[1])
    relevant = distances <= GAP * MAX_DISTANCE
    involved, renumbered = np.unique(pairs[:, relevant], return_inverse=True)
    first, second = involved[_select_links(signatures[involved], renumbered.reshape(2, -1), distances[relevant])]
    return connected_components(len(signatures), first, second)


def _select_links(signatures: np.ndarray, pairs: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the pairs that lie within a group which, at some distance, is tight and far from all other images."""
    count, (first, second) = len(signatures), pairs
    links = [np.zeros(0, int)]
    for level in range(LEVELS):
        limit = MAX_DISTANCE * 2 ** (-level / 2)
        close, nearby = distances <= limit, distances <= GAP * limit
        if not close.any():
            break
        group, with_nearby = (connected_components(count, first[some], second[some]) for some in (close, nearby))
        size = np.bincount(group)[group]
        accepted = (size == np.bincount(with_nearby)[with_nearby]) & (size <= MAX_GROUP)
        # The ends of a chain of close images may still be unrelated.
        members = np.flatnonzero(accepted & (size > 2))
        spans = _measure_distances(signatures, members, np.unique(group, return_index=True)[1][group[members]])
        accepted &= ~np.isin(group, group[members[spans > GAP * MAX_DISTANCE]])
        links.append(np.flatnonzero(close & accepted[first]))
        if accepted[first[close]].all():
            break
    return pairs[:, np.concatenate(links)]


@lru_cache(1024)
def cosine_basis(length: int) -> np.ndarray:
    basis = np.cos(np.pi * _FREQUENCY[:, None] * (np.arange(length) + 0.5) / length) / length
    basis[length:] = 0  # A tiny image does not have the higher frequencies.
    return basis.astype(np.float32)


def _search_features(signatures: np.ndarray) -> np.ndarray:
    """Return short unit vectors that stay the same when an image is flipped or turned by a right angle."""
    down, across = (indices[1:] for indices in np.triu_indices(SEARCH_FREQUENCIES))
    amplitudes = np.abs(signatures).reshape(len(signatures), -1).view(np.uint8)
    features = amplitudes.take(down * FREQUENCIES + across, 1) + amplitudes.take(across * FREQUENCIES + down, 1)
    features = normalize(features.astype(np.float32))
    # Most of the mean is removed, so that the rest tells images apart. All of it would leave nothing of a tiny set.
    return normalize(features - features.mean(0) * np.float32(len(features) / (len(features) + 10)))


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1, in place."""
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + np.float32(1e-9)
    return vectors


def _find_candidates(features: np.ndarray) -> np.ndarray:
    """Return (2, pairs) row numbers: each image that may have a copy, with its nearest neighbours.

    Images are sorted by the side of several random planes on which they lie, which puts similar ones close together
    (locality-sensitive hashing). Each is compared with one window of that order, so the work grows as n log n.
    """
    count, random = len(features), stream(0, "near duplicates")
    exhaustive = count <= WINDOW * ORDERINGS
    orderings, ranks = (1, 2 * NEIGHBOURS) if exhaustive else (ORDERINGS, NEIGHBOURS)
    neighbours = np.zeros((count, orderings, ranks), np.int32)
    similarities = np.empty(neighbours.shape, np.float32)
    for ordering in range(orderings):
        sides = features @ random.standard_normal((features.shape[1], 32), np.float32) > 0
        order = np.argsort(np.packbits(sides, 1).view(">u4")[:, 0], kind="stable")
        for window in np.array_split(order, 1 if exhaustive else count // WINDOW + ordering):
            members, places = features[window], np.arange(len(window))
            similarity = members @ members.T.copy()
            similarity[places, places] = -2
            for rank in range(ranks):
                nearest = similarity.argmax(1)
                neighbours[window, ordering, rank] = window[nearest]
                similarities[window, ordering, rank] = similarity[places, nearest]
                similarity[places, nearest] = -2
    return _select_nearest(neighbours.reshape(count, -1), similarities.reshape(count, -1))


def _select_nearest(neighbours: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(similarities.max(1) > SEARCH_SIMILARITY)
    neighbours, similarities = neighbours[rows], similarities[rows]
    # Several orderings find the same neighbour, and it counts once.
    by_row_number = neighbours.argsort(1)
    neighbours, similarities = (np.take_along_axis(values, by_row_number, 1) for values in (neighbours, similarities))
    similarities[:, 1:][neighbours[:, 1:] == neighbours[:, :-1]] = -2
    nearest = np.take_along_axis(neighbours, (-similarities).argsort(1)[:, : 2 * NEIGHBOURS], 1)
    pairs = np.stack([rows.repeat(nearest.shape[1]), nearest.ravel()])
    return pairs[:, pairs[0] != pairs[1]]


def _measure_distances(signatures: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return 1 minus the correlation of each pair, for the best of the eight ways to flip and turn one of them."""
    distances = np.empty(len(first), np.float32)
    for start in range(0, len(first), BLOCK):
        pairs = slice(start, start + BLOCK)
        one, other = signatures[first[pairs]], signatures[second[pairs]]
        a, b, transposed = (some.reshape(len(one), -1).astype(np.float32) for some in (one, other, other.mT))
        best = np.maximum((a * b) @ _FLIPS, (a * transposed) @ _FLIPS).max(1)
        distances[pairs] = 1 - best / np.sqrt(np.einsum("ij,ij->i", a, a) * np.einsum("ij,ij->i", b, b))
    return distances
