"""Finds the irises that a set of images holds under more than one name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import networkx
import numpy as np

from biorestore.iris.geometry import Floats
from biorestore.iris.matchers.iris_code import (
    CERTAIN_MATCH,
    DEFAULT_THRESHOLD,
    IrisCode,
    hamming_distances,
)
from pipeline.core.progress import track
from pipeline.data.manifest import ManifestRow
from pipeline.data.splits import SPLITS

_BATCH_SIZE = 512


@dataclass(frozen=True)
class Duplicates:
    """The names and files to leave out, each mapped to the name that it duplicates."""

    names: dict[str, str]
    files: dict[int, str]  # The keys are row indices.


@dataclass(frozen=True)
class _Claim:
    """The images that one name has of an iris which another name has too.

    The claim is outvoted if at least as many of the name's images fail to match the other name,
    although they would match if both names were one person's.
    """

    images: list[int]
    is_outvoted: bool
    is_outvoted_in_eye: bool  # Counting only the images filed under the same eye.

    @property
    def suspicion(self) -> tuple[bool, ...]:
        """A sort key: the higher claim is the more likely to be mislabelled."""
        return self.is_outvoted_in_eye, self.is_outvoted, len(self.images) == 1


def find_duplicates(
    rows: Sequence[ManifestRow], codes: Sequence[IrisCode], base: int = 0
) -> Duplicates:
    """Finds aliases and mislabelled files. The first `base` rows are base data, and always stay.

    Of one person's names, the first stays: the base data's, or else the one in the earliest split.
    A person may have several names in training, but in another split their matches would count as
    false accepts.
    """
    images: dict[str, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        images[row.person].append(index)
    split = {name: rows[indices[0]].split for name, indices in images.items()}
    in_base = {row.person for row in rows[:base]}
    names = sorted(images, key=lambda name: (name not in in_base, SPLITS.index(split[name]), name))
    rank = {name: position for position, name in enumerate(names)}
    people, files = networkx.utils.UnionFind(names), dict[int, str]()
    first_names = {name: name for name in names}  # By each set's root in `people`.

    candidates = {
        tuple(sorted(rank[rows[index].person] for index in pair))
        for pair in _candidate_pairs(rows, codes, base)
    }
    for pair in ([names[position] for position in ranks] for ranks in sorted(candidates)):
        first, second = sorted((first_names[people[name]] for name in pair), key=rank.__getitem__)
        if first == second:
            continue
        left, right = ([index for index in images[name] if index not in files] for name in pair)
        irises = list(_shared_irises(rows, codes, left, right))
        is_alias = any(not any(claim.is_outvoted for claim in claims) for claims in irises)
        both_train = split[first] == split[second] == "train"
        if is_alias and (both_train or second not in in_base):
            people.union(*pair)
            first_names[people[first]] = first
        elif not both_train:
            for index in (index for claims in irises for index in _mislabelled(claims, base)):
                files[index] = pair[1] if index in left else pair[0]
    aliases = {
        name: first
        for name in names
        if (first := first_names[people[name]]) != name
        and not split[name] == split[first] == "train"
    }
    return Duplicates(aliases, files)


def _candidate_pairs(
    rows: Sequence[ManifestRow], codes: Sequence[IrisCode], base: int
) -> Iterator[tuple[int, int]]:
    """Yields pairs of images that may show one iris.

    Only exemplars are compared, so the cost grows with the number of eyes and not of images.
    """
    eyes = defaultdict(list)
    for index, row in enumerate(rows):
        eyes[index >= base, row.person, row.eye].append(index)
    exemplars = sorted(
        indices[position]
        for indices in track(eyes.values(), "Matching each eye's images", len(eyes))
        for position in _exemplars([codes[index] for index in indices])
    )
    gallery = [codes[index] for index in exemplars]
    for start in range(sum(index < base for index in exemplars), len(exemplars), _BATCH_SIZE):
        end = start + _BATCH_SIZE
        for probe, enrolled in np.argwhere(
            hamming_distances(gallery[start:end], gallery[:end]) <= DEFAULT_THRESHOLD
        ):
            yield exemplars[start + probe], exemplars[enrolled]


def _exemplars(codes: Sequence[IrisCode]) -> Iterator[int]:
    """Picks a few of one eye's images, so that each other image clearly matches one of them.

    A mislabelled image matches none of the others, and so is always picked.
    """
    distances = hamming_distances(codes, codes)
    covered = np.zeros(len(codes), bool)
    for index in distances.mean(axis=1).argsort(kind="stable").tolist():
        if not covered[index]:
            covered |= distances[index] <= CERTAIN_MATCH
            yield index


def _shared_irises(
    rows: Sequence[ManifestRow], codes: Sequence[IrisCode], left: list[int], right: list[int]
) -> Iterator[tuple[_Claim, _Claim]]:
    """Yields both names' claims to each iris that they share.

    An iris is a connected group of images that clearly match across the two names.
    """
    distances = hamming_distances(
        [codes[index] for index in left], [codes[index] for index in right]
    )
    matches = networkx.Graph(
        [(left[i], right[j]) for i, j in np.argwhere(distances <= CERTAIN_MATCH)]
    )
    for iris in networkx.connected_components(matches):
        yield (
            _claim(rows, iris, left, right, distances),
            _claim(rows, iris, right, left, distances.T),
        )


def _claim(
    rows: Sequence[ManifestRow],
    iris: set[int],
    claimant: list[int],
    rival: list[int],
    distances: Floats,
) -> _Claim:
    """Weighs one name's images of a shared iris against its images that match no rival's.

    `claimant` and `rival` are the two names' images, and `distances` is between them.
    """
    images = sorted(iris.intersection(claimant))
    eyes = np.array([rows[index].eye for index in claimant])
    same_eye = np.isin(eyes, [rows[index].eye for index in images])
    # An eye that the other name lacks is no evidence either way.
    other_eye = ~same_eye & np.isin(eyes, [rows[index].eye for index in rival])
    differs = distances > DEFAULT_THRESHOLD
    against_in_eye = int(differs[same_eye][:, np.isin(rival, list(iris))].all(axis=1).sum())
    against = against_in_eye + int(differs[other_eye].all(axis=1).sum())
    return _Claim(images, against >= len(images), against_in_eye >= len(images))


def _mislabelled(claims: Sequence[_Claim], base: int) -> list[int]:
    """The images to leave out: those of the more suspect claim, or of both claims in a tie.

    The base data's images always stay. If they are the suspects, the new images are left out.
    """
    worst = max(claim.suspicion for claim in claims)
    suspects = [index for claim in claims if claim.suspicion == worst for index in claim.images]
    if min(suspects) >= base:
        return suspects
    return [index for claim in claims for index in claim.images if index >= base]
