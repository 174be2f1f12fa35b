"""`biorestore forget`: what it finds of one person, and what it tells the operator."""

from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path

from pipeline import paths, sharing
from pipeline.data.manifest import FILE_NAME, Manifest, Row
from pipeline.errors import UserError
from pipeline.graph import plan
from pipeline.iris import capture_crop
from pipeline.iris.params import IrisCrop
from pipeline.runner import checked_params
from pipeline.site.erasure import Erasure, holding_the_ledger
from pipeline.site.ledger import Ledger, Tombstone, tombstone_key
from pipeline.site.lookalikes import lookalikes
from pipeline.stage import Stage
from pipeline.tracking import promotion

_BASE_DATA = {"iris_crop": paths.IRIS_CROPS, "face_align": paths.ALIGNED_FACES}
_OUT_OF_REACH = """Out of its reach, and yours to clear:
  The inbox, which it only reads. While a file is there, the ledger has its name.
  Backups, a versioned bucket's older versions, and the disk of an S3 server until it compacts.
  Other DVC remotes, clones where no flow runs, and zips that you tracked with DVC yourself.
  What `biorestore restore` wrote.
  Weights: the versions above, and weights/iris_adapt.safetensors until it is trained again.
  Their name, in Prefect's logs and, with circles and hashes but no image, in old manifests."""


def forget(person: str, yes: bool) -> Iterator[str]:
    """Without `yes` it only lists."""
    params, key = checked_params(), tombstone_key(person)
    crop = IrisCrop.parse(params)
    with holding_the_ledger() as (found, tag):
        fractions = crop.val_fraction, crop.test_fraction
        ledger = found or Ledger(fractions=fractions, last_usable=date.today())
        erasure = Erasure(key, ledger)
        entries = capture_crop.read(Stage("capture_crop", params, "")).entries
        entries = [entry for entry in entries if entry.row.person and entry.row.sha256]
        erasure.claim([entry.row for entry in entries])
        theirs = [entry for entry in entries if erasure.owns(entry.row)]
        if packed := next(
            (entry.file for entry in theirs if entry.file and entry.file.member), None
        ):
            raise UserError(f"{packed.location} may hold others too: put its files in its place.")
        places = erasure.find([Path()], with_remote=True)
        in_base = list(_base_data(person, erasure.stone))
        if not (erasure.stone.images or erasure.captures or key in ledger.forgotten):
            if not in_base:
                raise UserError(
                    f"No capture and no base data is filed under {person!r}: give the name as the "
                    "inbox or `biorestore inspect` has it."
                )
            yield from (f"{person} has no captures, so nothing is removed.", *in_base)
            return

        def name_of(row: Row) -> str:
            return ledger.captures[row.sha256].name if row.sha256 in ledger.captures else row.source

        names = [c.name for c in erasure.captures.values()] or [e.row.source for e in theirs]
        if key in ledger.forgotten:
            yield f"{person} was forgotten on {erasure.stone.day}."
        yield from _listed(f"Captures of {person}", names)
        alike = lookalikes(theirs, [entry for entry in entries if not erasure.owns(entry.row)])
        alike = [row for row in alike if tombstone_key(row.person) != key or not row.shard]
        if names and not theirs:
            yield "None is in use, so no other capture was compared with them."
        others = [f"{name_of(row)}, as {row.person}" for row in alike]
        others += [f"{one.name}, as {one.person}, set aside" for one in erasure.blamed()]
        if others or theirs:
            yield from _listed("The same eyes under other names", others)
        if others:
            yield "Those stay: correct their labels, or forget those names too."
        if yes:
            erasure.carry_out(places, tag)
        yield from _listed(
            "Removed" if yes else "To remove",
            [f"{len(place.keys)} files in {place.address}" for place in places if place.keys],
        )
    yield from _versions(erasure.stone, yes)
    yield from (*in_base, _OUT_OF_REACH)
    if not yes:
        yield "Nothing was removed: add --yes."
        return
    if not erasure.stone.retrained:
        yield "The next retraining runs however few captures are new."
        yield "Until then, run `dvc repro capture_crop` before any `dvc push` or `dvc checkout`."
    if sharing.remote_address():
        yield "Any worker drops its copies at its next run."


def _versions(stone: Tombstone, mark: bool) -> Iterator[str]:
    champion, versions = promotion.champion(), promotion.captures_of_versions()

    def among(folders: set[str]) -> list[str]:
        chosen = sorted(number for number, folder in versions.items() if folder in folders)
        return [f"{promotion.MODEL} {n}{', the champion' * (n == champion)}" for n in chosen]

    if mark:
        promotion.mark_forgotten(stone.trained_on)
    marked = ", now marked" if mark else ""
    yield from _listed(f"Versions that trained on them{marked}", among(stone.trained_on))
    yield from _listed("Versions that can't be rebuilt without them", among(stone.folders))


def _base_data(person: str, stone: Tombstone) -> Iterator[str]:
    for stage, folder in _BASE_DATA.items():
        rows = [
            row
            for row in (Manifest.read(folder).rows if (folder / FILE_NAME).exists() else [])
            if tombstone_key(row.person) == tombstone_key(person) or row.sha256 in stone.images
        ]
        if not rows:
            continue
        again = [stage]
        for node in plan([]):
            again += [node.name] if set(again) & set(node.after) else []
        trained = any(row.split == "train" and not row.reason for row in rows)
        yield from _listed("In the base data, which stays as it is", (row.source for row in rows))
        yield (
            f"{'Every model from this data trained on them. ' * trained}Delete those files, then "
            f"`dvc repro` runs these stages again: {', '.join(again)}. DVC's cache and remote keep "
            "the old data and its shards, and reports may picture them."
        )


def _listed(title: str, items: Iterable[str]) -> Iterator[str]:
    # A name comes from a camera, and must not steer the terminal.
    lines = [f"  {item if item.isprintable() else repr(item)}" for item in items]
    yield from (f"{title}:", *lines) if lines else (f"{title}: none.",)
