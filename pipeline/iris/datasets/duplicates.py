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

_AT_ONCE = 512


@dataclass(frozen=True)
class Duplicates:
    """What must be left out, each with the name that it duplicates."""

    names: dict[str, str]
    files: dict[int, str]  # By index.


@dataclass(frozen=True)
class _Claim:
    """One name's images of an iris that another name has too."""

    images: list[int]
    is_outvoted: bool  # By the name's images that would match too, were the names one person's.
    is_outvoted_in_eye: bool

    @property
    def suspicion(self) -> tuple[bool, ...]:
        return self.is_outvoted_in_eye, self.is_outvoted, len(self.images) == 1


def find_duplicates(
    rows: Sequence[ManifestRow], codes: Sequence[IrisCode], base: int = 0
) -> Duplicates:
    """The first `base` rows are the base data's, which stay whatever they match.

    Of one person's names the first stays: the base data's, or else the one in the earliest split.
    Training can have several, but in another split they would count as false accepts.
    """
    images: dict[str, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        images[row.person].append(index)
    split = {name: rows[indices[0]].split for name, indices in images.items()}
    in_base = {row.person for row in rows[:base]}
    names = sorted(images, key=lambda name: (name not in in_base, SPLITS.index(split[name]), name))
    rank = {name: position for position, name in enumerate(names)}
    people, files = networkx.utils.UnionFind(names), dict[int, str]()
    firsts = {name: name for name in names}  # By the root of each set of names.

    candidates = {
        tuple(sorted(rank[rows[index].person] for index in pair))
        for pair in _candidates(rows, codes, base)
    }
    for pair in ([names[position] for position in ranks] for ranks in sorted(candidates)):
        first, second = sorted((firsts[people[name]] for name in pair), key=rank.__getitem__)
        if first == second:
            continue
        ours, theirs = ([index for index in images[name] if index not in files] for name in pair)
        irises = list(_shared_irises(rows, codes, ours, theirs))
        is_alias = any(not (one.is_outvoted or other.is_outvoted) for one, other in irises)
        both_train = split[first] == split[second] == "train"
        if is_alias and (both_train or second not in in_base):
            people.union(*pair)
            firsts[people[first]] = first
        elif not both_train:
            for index in (index for claims in irises for index in _mislabelled(claims, base)):
                files[index] = pair[1] if index in ours else pair[0]
    aliases = {
        name: first
        for name in names
        if (first := firsts[people[name]]) != name and not split[name] == split[first] == "train"
    }
    return Duplicates(aliases, files)


def _candidates(
    rows: Sequence[ManifestRow], codes: Sequence[IrisCode], base: int
) -> Iterator[tuple[int, int]]:
    """Images that may show one iris. The pairs grow with the eyes, not with their images."""
    eyes = defaultdict(list)
    for index, row in enumerate(rows):
        eyes[index >= base, row.person, row.eye].append(index)
    chosen = sorted(
        indices[position]
        for indices in track(eyes.values(), "Matching each eye's images", len(eyes))
        for position in _exemplars([codes[index] for index in indices])
    )
    gallery = [codes[index] for index in chosen]
    for start in range(sum(index < base for index in chosen), len(chosen), _AT_ONCE):
        end = start + _AT_ONCE
        for probe, other in np.argwhere(
            hamming_distances(gallery[start:end], gallery[:end]) <= DEFAULT_THRESHOLD
        ):
            yield chosen[start + probe], chosen[other]


def _exemplars(codes: Sequence[IrisCode]) -> Iterator[int]:
    """A few of one eye's images, of which each of the others clearly matches one.

    A mislabelled image matches none of the others, and so is always among them.
    """
    table = hamming_distances(codes, codes)
    covered = np.zeros(len(codes), bool)
    for index in table.mean(axis=1).argsort(kind="stable").tolist():
        if not covered[index]:
            covered |= table[index] <= CERTAIN_MATCH
            yield index


def _shared_irises(
    rows: Sequence[ManifestRow], codes: Sequence[IrisCode], ours: list[int], theirs: list[int]
) -> Iterator[tuple[_Claim, _Claim]]:
    """Each is a group of two names' images that clear matches join."""
    table = hamming_distances([codes[index] for index in ours], [codes[index] for index in theirs])
    matches = networkx.Graph([(ours[i], theirs[j]) for i, j in np.argwhere(table <= CERTAIN_MATCH)])
    for iris in networkx.connected_components(matches):
        yield _claim(rows, iris, ours, theirs, table), _claim(rows, iris, theirs, ours, table.T)


def _claim(
    rows: Sequence[ManifestRow], iris: set[int], ours: list[int], theirs: list[int], table: Floats
) -> _Claim:
    images = sorted(iris.intersection(ours))
    eyes = np.array([rows[index].eye for index in ours])
    same_eye = np.isin(eyes, [rows[index].eye for index in images])
    # An eye that the other name lacks says nothing.
    other_eye = ~same_eye & np.isin(eyes, [rows[index].eye for index in theirs])
    differs = table > DEFAULT_THRESHOLD
    in_eye = int(differs[same_eye][:, np.isin(theirs, list(iris))].all(axis=1).sum())
    in_all = in_eye + int(differs[other_eye].all(axis=1).sum())
    return _Claim(images, in_all >= len(images), in_eye >= len(images))


def _mislabelled(claims: Sequence[_Claim], base: int) -> list[int]:
    """The more suspect claim's images, or both claims' in a tie or if the base data's are wrong."""
    worst = max(claim.suspicion for claim in claims)
    suspects = [index for claim in claims if claim.suspicion == worst for index in claim.images]
    if min(suspects) >= base:
        return suspects
    return [index for claim in claims for index in claim.images if index >= base]
