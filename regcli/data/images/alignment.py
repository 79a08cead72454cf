"""Finding copies that were rotated, shifted, zoomed or cropped, as augmentation before the split leaves them.

The centre of each image is compared, at very low resolution, with the other images of its class under a grid of
transformations. The best matches are then aligned exactly (Lucas and Kanade 1981) and compared in more detail. This
costs more than decoding, so a sample is tried first, and most data sets end there.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from regcli.data.components import connected_components
from regcli.data.images.near_duplicates import cosine_basis, normalize, restore_thumbnails
from regcli.seeds import stream

SMALLEST_SIDE = 48  # Smaller images have too little detail to tell a moved copy from a similar image.
MAX_IMAGES = 20_000
SMALLEST_BLOCK, LARGEST_BLOCK = 12, 2500  # images that are compared with each other
SAMPLE, SAMPLE_HITS = 48, 2  # The search goes on if this many images of the sample have a copy.

WINDOW = 0.62  # the share of each side that is compared; the edges hold fill, or are cropped away
SIDE = 48  # of a thumbnail
COARSE, FINE = (10, 6), (18, 10)  # samples and frequencies along each axis
CANDIDATES, DECOY_RANK, ITERATIONS = 6, 30, 6
MAX_DISTANCE = 0.08
# Decoys are images of the same class that rank well below the best matches. Among photos they stay far away. Where
# they come closer than this, as with signs or garments, distinct images can be aligned too, and nothing is concluded.
DECOY_DISTANCE = 0.33


class Matches(NamedTuple):
    links: np.ndarray  # (2, links) row numbers: a query, and a copy of it
    distinctive: int  # the number of queries whose decoys stayed far away


def group_moved_copies(signatures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a number for each image, which it shares with its rotated, shifted, zoomed and cropped copies."""
    blocks = _divide_into_blocks(np.flatnonzero(signatures.any((1, 2))), labels)
    links = np.zeros((2, 0), int)
    if blocks and len(signatures) <= MAX_IMAGES:
        sample = stream(0, "moved copies").permutation(np.concatenate(blocks))[:SAMPLE]
        trial = _search(signatures, blocks, sample)
        if trial.distinctive >= 0.75 * len(sample) and len(np.unique(trial.links[0])) >= SAMPLE_HITS:
            links = _search(signatures, blocks, np.concatenate(blocks)).links
    return connected_components(len(signatures), links[0], links[1])


def _divide_into_blocks(rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each class that has enough for decoys. A large class is divided, to bound the work."""
    classes = np.split(rows[np.argsort(labels[rows], kind="stable")], np.cumsum(np.bincount(labels[rows])))
    return [
        block
        for members in classes
        if len(members) >= SMALLEST_BLOCK
        for block in np.array_split(members, -(-len(members) // LARGEST_BLOCK))
    ]


def _search(signatures: np.ndarray, blocks: list[np.ndarray], queries: np.ndarray) -> Matches:
    """Compare each of the queries with the other images of its block."""
    (warps, pixels), weights = _build_grid(), _frequency_weights(*COARSE)
    links, distinctive = [], 0
    for block in blocks:
        if not len(asked := np.flatnonzero(np.isin(block, queries))):
            continue
        thumbnails = restore_thumbnails(signatures[block], SIDE).reshape(len(block), -1)
        centres = normalize(thumbnails[:, _nearest_pixels(_window_points(COARSE[0]))] @ weights)
        decoy = min(DECOY_RANK, len(block) // 2)
        ranks = [*range(CANDIDATES), decoy, decoy + 1, decoy + 2]
        for query in asked:
            similarity = centres @ normalize(thumbnails[query].take(pixels) @ weights).T
            similarity[query] = -1
            others = np.argsort(-similarity.max(1))[ranks]
            distances = _align(thumbnails[query], thumbnails[others], warps[similarity[others].argmax(1)])
            if distances[CANDIDATES:].min() >= DECOY_DISTANCE:
                distinctive += 1
                links += [(block[query], block[other]) for other in others[distances < MAX_DISTANCE]]
    return Matches(np.array(links, int).reshape(-1, 2).T, distinctive)


def _align(moving: np.ndarray, fixed: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Refine each affine map from a fixed image's centre into the moving image, and return 1 minus the correlation."""
    points, weights = _window_points(FINE[0]), _frequency_weights(*FINE)

    def sample_fixed(x: float, y: float) -> np.ndarray:
        pixels, shares = _interpolate(points[:2] + np.array([[x], [y]], np.float32))
        return (fixed[:, pixels] * shares).sum(1)

    step = 2 / SIDE
    slopes = [(sample_fixed(x, y) - sample_fixed(-x, -y)) / (2 * step) for x, y in ((step, 0), (0, step))]
    # The moving image is modelled as a multiple of the fixed one plus its change with each of the six parameters.
    terms = np.stack([sample_fixed(0, 0), *(slope * axis for slope in slopes for axis in points)], 1) @ weights
    terms /= np.linalg.norm(terms[:, :1], axis=2, keepdims=True) + 1e-9
    solver = np.linalg.solve(terms @ terms.mT + 1e-3 * np.eye(7, dtype=np.float32), terms)
    best = np.zeros(len(fixed))
    for _ in range(ITERATIONS):
        pixels, shares = _interpolate((warps @ points)[:, :2].swapaxes(0, 1))
        features = normalize((moving.take(pixels) * shares).sum(0) @ weights)
        best = np.maximum(best, (features * terms[:, 0]).sum(1))
        fit = (solver @ features[..., None])[..., 0]
        change = (fit[:, 1:] / np.maximum(fit[:, :1], 0.3)).clip(-0.15, 0.15).reshape(-1, 2, 3)
        warps = warps - warps[:, :, :2] @ change
    return 1 - best


@cache
def _build_grid() -> tuple[np.ndarray, np.ndarray]:
    """Return the transformations that are tried, and the thumbnail pixels at which each samples the window."""
    shifts, warps = np.linspace(-0.24, 0.24, 5), []
    for degrees, zoom, mirror, x, y in product(range(-30, 31, 10), 1.15 ** np.arange(-2, 3), (1, -1), shifts, shifts):
        cos, sin = zoom * np.cos(np.radians(degrees)), zoom * np.sin(np.radians(degrees))
        warps.append([[mirror * cos, -mirror * sin, x], [sin, cos, y]])
    grid = np.array(warps, np.float32)
    return grid, _nearest_pixels((grid @ _window_points(COARSE[0])).swapaxes(0, 1))


@cache
def _window_points(samples: int) -> np.ndarray:
    """Return the rows x, y and 1 of the points of the central window. The image spans -1 to 1."""
    line = WINDOW * ((np.arange(samples) + 0.5) * 2 / samples - 1)
    return np.stack([np.tile(line, samples), line.repeat(samples), np.ones(samples**2)]).astype(np.float32)


@cache
def _frequency_weights(samples: int, frequencies: int) -> np.ndarray:
    """Return the matrix that turns the window's samples into frequencies, weighted as in a signature."""
    basis, frequency = cosine_basis(samples)[:frequencies], np.arange(frequencies)
    weighted = np.kron(basis, basis) * np.hypot(frequency[:, None], frequency).reshape(-1, 1)
    return np.ascontiguousarray(weighted[1:].T, np.float32)


def _to_pixel_units(points: np.ndarray) -> np.ndarray:
    return ((points[:2] + 1) * (SIDE / 2) - 0.5).clip(0, SIDE - 1.001)


def _nearest_pixels(points: np.ndarray) -> np.ndarray:
    x, y = _to_pixel_units(points).round().astype(np.intp)
    return y * SIDE + x


def _interpolate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the four pixels around each point, and their shares in a bilinear interpolation."""
    (right, down), whole = np.modf(_to_pixel_units(points))
    corner = (whole[1] * SIDE + whole[0]).astype(np.intp)
    pixels = np.stack([corner, corner + 1, corner + SIDE, corner + SIDE + 1])
    return pixels, np.stack([(1 - right) * (1 - down), right * (1 - down), (1 - right) * down, right * down])
