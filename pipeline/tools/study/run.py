"""Runs a study's rows one after another, writes its table, and groups its runs in MLflow."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from biorestore import atomic
from pipeline.core import paths
from pipeline.core.errors import TransientError, UserError
from pipeline.core.journal import Journal, Run
from pipeline.core.progress import log
from pipeline.core.signals import exiting_on_signals
from pipeline.tools.bench.run import seconds_per_step
from pipeline.tools.study import face, iris
from pipeline.tools.study.experiments import as_part_of, digest_of, require_commit, run_experiment
from pipeline.tools.study.plan import Changes, Params, StudyPlan, StudyRow, with_changes
from pipeline.tools.study.table import ExperimentResult, StudyTable
from pipeline.tracking.studies import publish_study
from pipeline.training.device import Device
from pipeline.workspace.initialization import checked_params
from pipeline.workspace.params_file import check_params, require_folders

_PLANS = {
    "gformer-ablation": iris.ablation,
    "iris-baselines": iris.baselines,
    "sam3d-ablation": face.ablation,
}


def study(name: str, settings: Sequence[str], skip: Collection[str], faces: Path | None) -> Path:
    """Runs a study, and returns the folder of its table.

    `settings` are written `section.key=value`, and apply to every row.
    """
    current = checked_params()
    recipe = _with_settings(current, overrides := _parse_settings(settings))
    require_folders(recipe)
    require_commit()
    plan = _skip_rows(_plan(name, recipe, faces), skip)
    _require_effect(plan, overrides)
    recipe = with_changes(recipe, plan.changes)
    results: dict[str, ExperimentResult] = {}  # By row.
    finished: dict[str, ExperimentResult] = {}  # By recipe.
    members: dict[str, tuple[Run, str]] = {}
    with _study_lock(), exiting_on_signals():
        # Rows that reuse another's experiment go last, so that it is named after its network.
        rows = sorted(
            (row for row in plan.rows if not row.left_out), key=lambda r: bool(r.condition)
        )
        recipes = [_recipe_of(row, recipe) for row in rows]  # All are timed under the same load.
        for row, variant in zip(rows, recipes, strict=True):
            if (key := digest_of(variant)) not in finished:
                log(f"{name}: {row.label}")
                with as_part_of(name):
                    result, runs = _run(f"{name}-{row.name}-{key}", plan, current, variant)
                finished[key] = result
                members = {run.fingerprint: (run, row.label) for run in runs} | members
            results[row.name] = finished[key]

    folder = paths.REPORTS / "studies" / name
    runs = [run for run, _ in members.values()]
    data = runs[-1].title.partition(" · ")[0]
    subtitle = ", ".join([name, runs[-1].title, *settings])
    StudyTable(plan, results).write(folder, subtitle, sample_data=data == "sample data")
    try:
        publish_study(name, list(members.values()), folder)
    except TransientError as error:
        log(f"The runs aren't grouped yet: repeat this command, which trains nothing. {error}")
    return folder


def _plan(name: str, recipe: Params, faces: Path | None) -> StudyPlan:
    if name in _PLANS:
        if faces:
            raise UserError(f"{name} uses the workspace's own data: leave --faces out.")
        return _PLANS[name](recipe)
    if not faces:
        raise UserError(
            f"{name} needs small faces: give --faces WIDER FACE's folder, or any other."
        )
    return face.real_world(recipe, faces)


def _parse_settings(settings: Sequence[str]) -> Changes:
    changes = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        try:
            changes[name] = YAML(typ="safe", pure=True).load(value)
        except YAMLError:
            equals = ""
        if not (equals and "." in name):
            raise UserError(f"{setting} isn't a setting: write it as iris_train.steps=1000.")
    return changes


def _with_settings(current: Params, overrides: Changes) -> Params:
    try:
        check_params(recipe := with_changes(current, overrides))
    except UserError as error:
        raise UserError(str(error).replace("params.yaml:", "-S:")) from None
    return recipe


def _require_effect(plan: StudyPlan, overrides: Changes) -> None:
    """Refuses a setting that changes nothing, such as the other branch's split."""
    other_branch = "face" if plan.target.startswith("iris") else "iris"
    for key in overrides:
        if key in plan.changes or other_branch in key.partition(".")[0]:
            raise UserError(f"{key} has no effect on this study: leave that -S out.")


def _skip_rows(plan: StudyPlan, skip: Collection[str]) -> StudyPlan:
    names = [row.name for row in plan.rows]
    for name in set(skip) - set(names):
        raise UserError(f"There is no row {name}: give each --skip one of {', '.join(names)}.")
    rows = [replace(row, left_out="skipped") if row.name in skip else row for row in plan.rows]
    if all(row.left_out for row in rows):
        raise UserError("Every row is skipped: leave one --skip out.")
    return replace(plan, rows=rows)


@contextmanager
def _study_lock() -> Iterator[None]:
    try:
        held = FileLock(paths.lock("study")).acquire(timeout=0)
    except Timeout:
        raise UserError("A study is already running here: wait for it, or end it.") from None
    with held:
        yield


def _recipe_of(row: StudyRow, recipe: Params) -> Params:
    variant = with_changes(recipe, row.changes)
    if row.equal_time:
        seconds = recipe["iris_train"]["steps"] * _cached_step_seconds(recipe)
        variant["iris_train"]["steps"] = max(1, round(seconds / _cached_step_seconds(variant)))
    return variant


def _cached_step_seconds(params: Params) -> float:
    """Times a step once and stores the result, so a resumed study asks for the same steps."""
    timed_params = with_changes(params, {"iris_train.pyramid": 0, "iris_train.steps": 1000})
    sections = [timed_params[section] for section in ("iris_crop", "iris_prior", "iris_train")]
    file = paths.STUDY / "paces" / digest_of([*sections, str(Device.best())])
    if not file.exists():
        log(f"Timing a step of {params['iris_train']['network']}")
        atomic.write(file, str(seconds_per_step(timed_params)).encode())
    return float(file.read_text())


def _run(
    name: str, plan: StudyPlan, current: Params, variant: Params
) -> tuple[ExperimentResult, list[Run]]:
    with TemporaryDirectory(dir=paths.STATE) as temporary:
        run_experiment(name, plan.target, current, variant, plan.outputs, folder := Path(temporary))
        journals = [Journal(folder / path) for path in plan.outputs if path.parent == paths.RUNS]
        points = Journal(folder / paths.journal(plan.trainer)).points()
        steps = max(point.step for point in points)
        step_seconds = sum(
            mean(point.value for point in points if point.name == f"seconds/{part}")
            for part in ("step", "data")
        )
        training = f"{steps:,} steps in {timedelta(seconds=round(steps * step_seconds))}"
        runs = [run for journal in journals if (run := journal.run())]
        return ExperimentResult(name, plan.read(folder), training), runs
