"""`biorestore forget`: what it finds of one person, and what it tells the operator."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.data.scan import Entry
from pipeline.iris.params import IrisCropParams
from pipeline.site.erasure.erase import Erasure, locked_ledger
from pipeline.site.erasure.lookalikes import find_lookalikes
from pipeline.site.erasure.originals import is_a_capture, read_originals
from pipeline.site.erasure.traces import involves
from pipeline.site.erasure.workspace_files import leftovers
from pipeline.site.ledger import Ledger, Tombstone, tombstone_key
from pipeline.tracking import runs
from pipeline.tracking.erasure import mark_versions, versions_made_from
from pipeline.tracking.store import stores_in_use, tracking_uri
from pipeline.workspace.graph import plan_stages
from pipeline.workspace.initialization import checked_params
from pipeline.workspace.remote import default_remote, list_remotes
from pipeline.workspace.shared_results import lock_entries, published_recipe, require_site_registry
from pipeline.workspace.stages import PREPARED

_OUT_OF_REACH = """Out of its reach, and yours to clear:
  The inbox, which it only reads. While a file is there, the ledger has its name.
  The files that you gave to `biorestore add`, and what `restore` and `export` wrote.
  Backups, clones where no flow runs, and the disk of an S3 server until it compacts.
  Weights that trained on them: the versions above, and those in weights/ and in DVC.
  Their name, in your CSVs, in logs and, with circles and hashes but no image, in old manifests."""


def forget(person: str, yes: bool) -> Iterator[str]:
    """Without `yes` it only lists. A place that it couldn't clear is an error at the end."""
    params, key = checked_params(), tombstone_key(person)
    crop = IrisCropParams.parse(params)
    with locked_ledger() as (found, tag):
        _require_the_sites_stores()
        fractions = crop.val_fraction, crop.test_fraction
        ledger = found or Ledger(fractions=fractions, last_usable=date.today())
        erasure, present = Erasure(key, ledger), read_originals(params)
        theirs = erasure.claim(present)
        places = erasure.find_everywhere(list_remotes())
        places[0].steps.extend(leftovers(Path()))
        if not (erasure.tombstone.images or erasure.captures or theirs or key in ledger.forgotten):
            raise UserError(
                f"No capture and no base data is filed under {person!r}: give the name on their "
                "folder or in your CSV, or for a public set its own form, such as IITD020."
            )
        if key in ledger.forgotten:
            yield f"{person} was forgotten on {erasure.tombstone.day}."
        yield from _images(person, erasure, theirs, present)
        if yes:
            erasure.carry_out(places, tag)
        yield from _listed(
            "Removed" if yes else "To remove",
            [f"{len(place.steps)} files in {place.address}" for place in places if place.steps],
        )
    if yes:
        list(runs.sync())  # Or a model that MLflow lacks would be registered later, unmarked.
    yield from _versions(erasure.tombstone, yes)
    yield from _next_steps(erasure.tombstone)
    yield _OUT_OF_REACH
    if erasure.unreached:
        yield from _listed(
            "NOT erased" if yes else "It can't erase", dict.fromkeys(erasure.unreached)
        )
    if not yes:
        yield "Nothing was removed: add --yes."
    elif erasure.unreached:
        raise UserError(
            f"{person} is not erased everywhere: clear the places above, and run this again."
        )


def _require_the_sites_stores() -> None:
    remote = default_remote()
    if remote and not remote.address:
        remote.store()
    if remote and remote.is_supported and not (remote.is_s3 or Path(remote.address).is_dir()):
        raise UserError(
            f"The DVC remote {remote.address} isn't there: mount it, or make that folder if "
            "nothing was ever pushed."
        )
    require_site_registry()


def _images(
    person: str, erasure: Erasure, theirs: Sequence[Entry], present: Sequence[Entry]
) -> Iterator[str]:
    captures, listed = erasure.ledger.captures, set(map(id, theirs))

    names = [capture.name for capture in erasure.captures.values()]
    names += [e.row.source for e in theirs if is_a_capture(e) and e.row.source not in captures]
    yield from _listed(f"Captures of {person}", names)
    yield from _listed("In the base data", (e.row.source for e in theirs if not is_a_capture(e)))
    if names and not theirs:
        yield "None is in use, so no other image was compared with them."
    rest = [entry for entry in present if id(entry) not in listed]
    disputed = [entry.row for entry in rest if tombstone_key(entry.row.person) == erasure.key]
    # These were withheld as a second name of theirs, which nothing will show once they are gone.
    suspects = {one.person for one in erasure.blamed()}
    withheld = {d for d, c in captures.items() if c.person in suspects and not c.split}
    erasure.tombstone.lookalikes |= withheld | {row.sha256 for row in find_lookalikes(theirs, rest)}
    alike = Counter(
        entry.row.person
        for entry in rest
        if entry.row.sha256 in erasure.tombstone.lookalikes and entry.row not in disputed
    )
    kept = [f"the name {other}, by {count} of its images" for other, count in alike.items()]
    kept += [f"{row.source}, which is filed under another name too" for row in disputed]
    erasure.unreached += [f"{one}: forget that name too, if it is theirs" for one in kept]
    aside = [f"{one.name}, as {one.person}, set aside" for one in erasure.blamed()]
    if kept or aside or any(entry.row.eye for entry in theirs):
        yield from _listed("The same eyes under other names", kept + aside)
    if zips := erasure.shared_zips.values():
        yield from _listed(
            "Zips whose old version leaves DVC. Others keep their files if the zip is in data/ now",
            (f"{file.name} ({file.md5[:8]}), with {file.others} other files" for file in zips),
        )


def _versions(tombstone: Tombstone, mark: bool) -> Iterator[str]:
    trained, held = [], []
    for uri in stores_in_use():
        where = "" if uri == tracking_uri() else ", in this workspace's own MLflow store"
        find = mark_versions if mark else versions_made_from
        trained += [f"{version}{where}" for version in find(tombstone.trained_on, uri)]
        held += [f"{version}{where}" for version in versions_made_from(tombstone.folders, uri)]
    yield from _listed(f"Versions that trained on them{', now marked' * mark}", trained)
    yield from _listed("Versions that can't be rebuilt without them", held)


def _next_steps(tombstone: Tombstone) -> Iterator[str]:
    entries = lock_entries()
    outdated = {out["path"] for e in entries if involves(tombstone, e) for out in e["outs"]}
    again = [stage for stage, path in PREPARED.items() if path.as_posix() in outdated]
    for node in plan_stages([]):
        if node.name not in again and set(again) & set(node.after):
            again.append(node.name)
    if again:
        last = " ".join(name for name in again if name.endswith("_evaluate"))
        yield f"To run again without them: {', '.join(again)}."
        yield f"  `biorestore reproduce {last}` does that."
        yield "  Then commit dvc.lock and the .dvc files in data/: the old ones no longer pull."
    if "iris_crop" in again:
        yield "  Until those stages have run, each retraining stops and says so."
    if "iris_adapt" in again:
        yield "The next `biorestore retrain` goes to the gate, however few captures are new."
    if published_recipe():
        yield "Each worker drops its copies at its next run."


def _listed(title: str, items: Iterable[str]) -> Iterator[str]:
    # A name comes from a camera, and must not steer the terminal.
    lines = [f"  {item if item.isprintable() else repr(item)}" for item in items]
    yield from (f"{title}:", *lines) if lines else (f"{title}: none.",)
