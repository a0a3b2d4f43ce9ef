"""Find images that are copies of each other, though turned, mirrored, resized, re-saved or brightened."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from cervix_utils.data.images import checksum
from cervix_utils.data.texture import Texture, correlations, signatures, textures

# The least correlation of the edges, of the grain, and of both summed. docs/copies.md gives the error rates.
PROBABLE = (0.6, 0.3, 1.25)
CERTAIN = (0.9, 0.35, 1.28)
NEIGHBOURS = 6  # with which each texture is compared
BUCKET_SIZE = 2_000  # neighbours are sought within buckets of about this many signatures
BUCKETS_EACH = 4  # a signature joins several, so that two on either side of a border still meet
BATCH = 256
RETAKE_SCALE = 1.16  # the sides of two crops of one cell differ by less than this factor
MIN_RESIZING = 1.04


def find_copies(images: Sequence[np.ndarray], retakes: bool = False) -> list[tuple[int, int]]:
    """Find the images that probably show the same picture of a cell.

    Parameters
    ----------
    images : sequence of ndarray
        Height × width × RGB bytes. Each is read once, and is not kept.
    retakes : bool
        Whether also to link a cell that was cropped anew, as from two overlapping fields.

    Returns
    -------
    list of (int, int)
        Pairs of positions, the lower first, that connect each family of copies. Images of one flat
        colour show nothing, and are copies of none.

    Examples
    --------
    >>> cell, other = np.random.default_rng(0).integers(256, size=(2, 40, 50, 3), dtype=np.uint8)
    >>> find_copies([cell, other, np.rot90(cell) // 2])
    [(0, 2)]
    """
    pairs = []
    first_seen: dict[str, int] = {}
    all_textures, owners = [], []
    for position, pixels in enumerate(images):
        if _is_flat(pixels):
            continue
        first = first_seen.setdefault(_checksum_of_any_turn(pixels), position)
        if first != position:
            pairs.append((first, position))
            continue
        for texture in textures(pixels):
            all_textures.append(texture)
            owners.append(position)
    return sorted(pairs + _link_textures(all_textures, np.array(owners), retakes))


def is_same_image(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether one image is beyond doubt a copy of the other. This is stricter than `find_copies`."""
    if _checksum_of_any_turn(first) == _checksum_of_any_turn(second):
        return True
    combinations = list(itertools.product(textures(first), textures(second)))
    return bool(combinations) and bool(_are_alike(combinations, CERTAIN, retakes=False).any())


def family_name(name: str) -> str | None:
    """The original's name, if this is the name or path of a file that Roboflow made from it."""
    match = re.search(r"([^/\\]+?)\.rf\.[0-9a-zA-Z]{16,}[^/\\]*$", name)
    return match[1] if match else None


def _is_flat(pixels: np.ndarray) -> bool:
    return bool((pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all())


def _checksum_of_any_turn(pixels: np.ndarray) -> str:
    """One checksum for all eight ways to turn and mirror an image: that of the one that sorts first."""
    views = [np.rot90(side, turns) for side in (pixels, pixels[::-1]) for turns in range(4)]
    lowest_top_row = min(view[0].tobytes() for view in views)
    return min(checksum(view) for view in views if view[0].tobytes() == lowest_top_row)


def _are_alike(
    pairs: list[tuple[Texture, Texture]], limits: tuple[float, float, float], retakes: bool
) -> np.ndarray:
    min_edges, min_grain, min_sum = limits
    edges, grain = correlations(*zip(*pairs, strict=True))
    are_alike = (edges >= min_edges) & (grain >= min_grain) & (edges + grain >= min_sum)
    if not retakes:
        are_alike &= [not _is_cropped_anew(first.frame, second.frame) for first, second in pairs]
    return are_alike


def _is_cropped_anew(first: tuple[int, int] | None, second: tuple[int, int] | None) -> bool:
    """Whether two frames differ a little, though neither is a square or the other one resized."""
    if first is None or second is None or first == second:
        return False
    if first[0] == first[1] or second[0] == second[1]:
        return False
    (short, long), (other_short, other_long) = sorted([first, second], key=max)
    scale = other_long / long
    is_resized = scale > MIN_RESIZING and abs(other_short / scale - short) <= 1.5
    is_near = scale < RETAKE_SCALE and 1 / RETAKE_SCALE < other_short / short < RETAKE_SCALE
    return is_near and not is_resized


def _link_textures(all_textures: list[Texture], owners: np.ndarray, retakes: bool) -> list[tuple[int, int]]:
    """Pairs of images with like textures. `owners` has the image of each texture.

    In a large family, close copies fill each other's lists of neighbours and hide the others. So the search
    is repeated among the families, with one image standing for each, for as long as it joins any.
    """
    if not all_textures:
        return []
    searched = np.arange(len(owners))
    vectors = np.concatenate([signatures(batch) for batch in _batches(all_textures)])
    families = DisjointSet(owners.tolist())
    compared: set[tuple[int, int]] = set()
    pairs: list[tuple[int, int]] = []
    while True:
        candidates = searched[_neighbours(vectors[searched])]
        candidates = candidates[owners[candidates[:, 0]] != owners[candidates[:, 1]]]
        new = sorted(set(map(tuple, candidates.tolist())) - compared)
        compared.update(new)
        known_pairs = len(pairs)
        for batch in _batches(new):
            texture_pairs = [(all_textures[first], all_textures[second]) for first, second in batch]
            alike = np.array(batch)[_are_alike(texture_pairs, PROBABLE, retakes)]
            for first, second in owners[alike].tolist():
                if families.merge(first, second):
                    pairs.append((first, second))
        if len(pairs) == known_pairs:
            return pairs
        representatives = [min(family) for family in families.subsets() if len(family) > 1]
        searched = np.flatnonzero(np.isin(owners, representatives))


def _batches(rows: list) -> list[list]:
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def _neighbours(vectors: np.ndarray) -> np.ndarray:
    """Each vector's position, paired with those of about its nearest neighbours; the lower one first."""
    from sklearn.neighbors import NearestNeighbors

    found = []
    for members in _buckets(vectors):
        count = min(NEIGHBOURS, len(members) - 1)
        if count > 0:
            search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(vectors[members])
            distances, nearest = search.kneighbors()
            columns = {"own": members.repeat(count), "other": members[nearest].ravel()}
            found.append(pd.DataFrame(columns | {"distance": distances.ravel()}))
    if not found:
        return np.empty((0, 2), int)
    in_any_bucket = pd.concat(found).drop_duplicates(["own", "other"])
    nearest_of_all = in_any_bucket.sort_values("distance", kind="stable").groupby("own").head(NEIGHBOURS)
    return np.sort(nearest_of_all[["own", "other"]].to_numpy(), axis=1)


def _buckets(vectors: np.ndarray) -> list[np.ndarray]:
    """Overlapping sets of like vectors. Searching only within these keeps the time near linear."""
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.neighbors import NearestNeighbors

    count = BUCKETS_EACH * len(vectors) // BUCKET_SIZE
    if count <= BUCKETS_EACH**2:  # comparing all with all is no slower
        return [np.arange(len(vectors))]
    clusters = MiniBatchKMeans(
        count, init="random", n_init=1, max_iter=3, compute_labels=False, random_state=0
    )
    centres = NearestNeighbors(n_neighbors=BUCKETS_EACH).fit(clusters.fit(vectors).cluster_centers_)
    joined = centres.kneighbors(vectors, return_distance=False)
    return [np.flatnonzero((joined == bucket).any(axis=1)) for bucket in range(count)]
