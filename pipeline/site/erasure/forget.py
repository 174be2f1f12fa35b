"""`biorestore forget`: what it finds of one person, and what it tells the operator."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.progress import count_of, printable
from pipeline.data.scan import Entry
from pipeline.iris.params import IrisCropParams
from pipeline.site.erasure.erase import Erasure, locked_ledger
from pipeline.site.erasure.lookalikes import find_lookalikes
from pipeline.site.erasure.originals import is_capture, read_originals
from pipeline.site.erasure.traces import involves
from pipeline.site.erasure.workspace_files import scratch_steps
from pipeline.site.ledger import Ledger, Tombstone, tombstone_key
from pipeline.tracking import runs
from pipeline.tracking.erasure import mark_versions, versions_made_from
from pipeline.tracking.store import stores_in_use, tracking_uri
from pipeline.workspace.graph import plan_stages
from pipeline.workspace.initialization import checked_params
from pipeline.workspace.remote import default_remote, list_remotes
from pipeline.workspace.shared_results import lock_entries, published_recipe, require_site_registry
from pipeline.workspace.stages import PREPARED_FOLDERS

_OUT_OF_REACH = """`forget` can't reach these, so clear them yourself:
  The inbox, which it only reads. While a file is there, the ledger has its name.
  The files that you gave to `biorestore add`, and what `restore` and `export` wrote.
  Backups, clones where no flow runs, and the disk of an S3 server until it compacts.
  Weights that trained on them: the versions above, and those in weights/ and in DVC.
  Their name, in your CSVs, in logs and, with circles and hashes but no image, in old manifests."""


def forget(person: str, yes: bool) -> Iterator[str]:
    """Yields the report's lines, and with `yes` erases the person.

    If a place couldn't be cleared, it raises an error after the report.
    """
    params, key = checked_params(), tombstone_key(person)
    crop = IrisCropParams.parse(params)
    with locked_ledger() as (stored, tag):
        _require_site_stores()
        fractions = crop.val_fraction, crop.test_fraction
        ledger = stored or Ledger(fractions=fractions, last_usable=date.today())
        erasure, present = Erasure(key, ledger), read_originals(params)
        their_entries = erasure.claim(present)
        locations = erasure.find_everywhere(list_remotes())
        locations[0].steps.extend(scratch_steps(Path()))
        if not (
            erasure.tombstone.images or erasure.captures or their_entries or key in ledger.forgotten
        ):
            raise UserError(
                f"No capture and no base data is filed under {person!r}: give the name on their "
                "folder or in your CSV, or for a public set its own form, such as IITD020."
            )
        if key in ledger.forgotten:
            yield f"{person} was forgotten on {erasure.tombstone.day}."
        yield from _report_images(person, erasure, their_entries, present)
        if yes:
            erasure.execute(locations, tag)
        yield from _section(
            "Removed" if yes else "To remove",
            [
                f"{count_of(len(location.steps), 'file')} in {location.address}"
                for location in locations
                if location.steps
            ],
        )
    if yes:
        list(runs.sync())  # Or a model that MLflow lacks would be registered later, unmarked.
    yield from _report_versions(erasure.tombstone, yes)
    yield from _report_next_steps(erasure.tombstone)
    yield _OUT_OF_REACH
    if erasure.unreachable:
        yield from _section(
            "NOT erased" if yes else "Can't be erased", dict.fromkeys(erasure.unreachable)
        )
    if not yes:
        yield "Nothing was removed: add --yes."
    elif erasure.unreachable:
        raise UserError(
            f"{person} is not erased everywhere: clear the places above, and run this again."
        )


def _require_site_stores() -> None:
    remote = default_remote()
    if remote and not remote.address:
        remote.store()
    if remote and remote.is_supported and not (remote.is_s3 or Path(remote.address).is_dir()):
        raise UserError(
            f"The DVC remote {remote.address} isn't there: mount it, or make that folder if "
            "nothing was ever pushed."
        )
    require_site_registry()


def _report_images(
    person: str, erasure: Erasure, their_entries: Sequence[Entry], present: Sequence[Entry]
) -> Iterator[str]:
    """Lists the person's images, and adds to the erasure those of their eyes under other names."""
    captures, their_ids = erasure.ledger.captures, set(map(id, their_entries))

    names = [capture.name for capture in erasure.captures.values()]
    names += [
        entry.row.source
        for entry in their_entries
        if is_capture(entry) and entry.row.source not in captures
    ]
    yield from _section(f"Captures of {person}", names)
    yield from _section(
        "In the base data", (entry.row.source for entry in their_entries if not is_capture(entry))
    )
    if names and not their_entries:
        yield "None of them is in use, so no other image was compared with them."
    other_entries = [entry for entry in present if id(entry) not in their_ids]
    disputed = [
        entry.row for entry in other_entries if tombstone_key(entry.row.person) == erasure.key
    ]
    # Captures withheld as the person's alias are recorded now, since the evidence is about to go.
    suspects = {capture.person for capture in erasure.mislabelled_matches()}
    withheld = {
        digest
        for digest, capture in captures.items()
        if capture.person in suspects and not capture.split
    }
    erasure.tombstone.lookalikes |= withheld | {
        row.sha256 for row in find_lookalikes(their_entries, other_entries)
    }
    lookalike_counts = Counter(
        entry.row.person
        for entry in other_entries
        if entry.row.sha256 in erasure.tombstone.lookalikes and entry.row not in disputed
    )
    remaining = [
        f"the name {name}, by {count} of its images" for name, count in lookalike_counts.items()
    ]
    remaining += [f"{row.source}, which is filed under another name too" for row in disputed]
    erasure.unreachable += [f"{item}: forget that name too, if it is theirs" for item in remaining]
    set_aside = [
        f"{capture.name}, as {capture.person}, set aside"
        for capture in erasure.mislabelled_matches()
    ]
    if remaining or set_aside or any(entry.row.eye for entry in their_entries):
        yield from _section("The same eyes under other names", remaining + set_aside)
    if zips := erasure.shared_zips.values():
        yield from _section(
            "Zips whose old version leaves DVC. Others keep their files if the zip is in data/ now",
            (
                f"{file.name} ({file.md5[:8]}), with {count_of(file.others, 'other file')}"
                for file in zips
            ),
        )


def _report_versions(tombstone: Tombstone, mark: bool) -> Iterator[str]:
    """Lists the registered models made from the person's data, and with `mark` tags them."""
    trained, unreproducible = [], []
    for uri in stores_in_use():
        where = "" if uri == tracking_uri() else ", in this workspace's own MLflow store"
        find = mark_versions if mark else versions_made_from
        trained += [f"{version}{where}" for version in find(tombstone.trained_on, uri)]
        unreproducible += [
            f"{version}{where}" for version in versions_made_from(tombstone.folders, uri)
        ]
    yield from _section(f"Versions that trained on them{', now marked' * mark}", trained)
    yield from _section("Versions that can't be rebuilt without them", unreproducible)


def _report_next_steps(tombstone: Tombstone) -> Iterator[str]:
    entries = lock_entries()
    outdated = {
        out["path"] for entry in entries if involves(tombstone, entry) for out in entry["outs"]
    }
    stale = [stage for stage, path in PREPARED_FOLDERS.items() if path.as_posix() in outdated]
    for node in plan_stages([]):
        if node.name not in stale and set(stale) & set(node.after):
            stale.append(node.name)
    if stale:
        targets = " ".join(name for name in stale if name.endswith("_evaluate"))
        yield f"To run again without them: {', '.join(stale)}."
        yield f"  `biorestore reproduce {targets}` does that."
        yield "  Then commit dvc.lock and the .dvc files in data/: the old ones no longer pull."
    if "iris_crop" in stale:
        yield "  Until those stages have run, each retraining stops and says so."
    if "iris_adapt" in stale:
        yield "The next `biorestore retrain` goes to the gate, however few captures are new."
    if published_recipe():
        yield "Each worker drops its copies at its next run."


def _section(title: str, items: Iterable[str]) -> Iterator[str]:
    lines = [f"  {printable(item)}" for item in items]
    yield from (f"{title}:", *lines) if lines else (f"{title}: none.",)
