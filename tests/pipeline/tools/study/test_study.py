import csv
from pathlib import Path

import numpy as np
import pytest

from pipeline.core.errors import UserError
from pipeline.metrics.bootstrap import Estimate
from pipeline.tools.study import face, iris, run
from pipeline.tools.study.plan import with_changes
from pipeline.tools.study.table import ExperimentResult, StudyTable
from pipeline.workspace.params_file import check_params
from tests.recipes import recipe


@pytest.mark.parametrize("profile", ["demo", "cpu", "gpu", "paper"])
@pytest.mark.parametrize("study", [iris.ablation, iris.baselines, face.ablation])
def test_under_any_profile_each_row_is_a_valid_recipe_of_its_own(study, profile):
    plan = study(params := recipe(profile))
    trained = [row for row in plan.rows if not (row.left_out or row.condition)]
    recipes = [with_changes(with_changes(params, plan.changes), row.changes) for row in trained]
    for variant in recipes:
        check_params(variant)
    assert len(set(map(str, recipes))) == len(recipes) > 5
    assert {row.against for row in plan.rows} <= {"", *(row.name for row in plan.rows)}
    headings = {measure.heading for measure in plan.measures}
    assert all(row.paper.keys() <= headings for row in plan.rows)


def test_a_loss_that_the_recipe_lacks_is_marked_and_added_in_its_place():
    rows = {row.name: row for row in iris.ablation(recipe("cpu")).rows}
    assert rows["no-perceptual"].left_out and rows["with-perceptual"].changes
    rows = {row.name: row for row in iris.ablation(recipe("paper")).rows}
    assert rows["no-perceptual"].changes == {"iris_train.perceptual": 0, "iris_train.style": 0}
    assert "with-perceptual" not in rows


def test_the_table_pairs_its_intervals_and_marks_what_is_missing():
    resamples = np.linspace(0.5, 0.9, 101)
    plan = iris.baselines(recipe("paper"))
    plan = run._skip_rows(plan, {row.name for row in plan.rows} - {"gformer", "unet", "srgan"})
    results = {
        name: ExperimentResult(
            name, {"restored/tar_at_far_0_001": Estimate(resamples + gain)}, "9 steps"
        )
        for name, gain in (("gformer", 0), ("unet", -0.01))
    }
    StudyTable(plan, results).write(Path("out"), "<b>", sample_data=False)
    with Path("out/table.csv").open() as file:
        rows = {
            r["row"]: r for r in csv.DictReader(file) if r["measure"] == plan.measures[0].heading
        }
    assert float(rows["unet"]["high"]) - float(rows["unet"]["low"]) > 30
    assert [rows["unet"][key] for key in ("change_low", "change_high")] == ["-1", "-1"]
    assert (rows["srgan"]["paper"], rows["srgan"]["note"]) == ("39.6", "Left out: not built")
    assert "clearly worse: U-Net" in Path("out/summary.txt").read_text()
    assert "<b>" not in Path("out/index.html").read_text()


def test_a_change_no_larger_than_another_seeds_is_not_called_clear():
    gains = {"gformer": 0, "other-seed": 0.02, "unet": -0.01, "edsr": -0.03}
    plan = iris.baselines(recipe())
    plan = run._skip_rows(plan, {row.name for row in plan.rows} - gains.keys())
    results = {
        name: ExperimentResult(
            name,
            {"frames/severe_defocus/restored/tar_at_far_0_001": Estimate(np.full(9, 0.9 + gain))},
            "",
        )
        for name, gain in gains.items()
    }
    StudyTable(plan, results).write(Path("out"), "", sample_data=False)
    assert "reference, clearly worse: EDSR." in Path("out/index.html").read_text()


def test_a_slower_network_gets_fewer_steps_and_the_same_again_later(monkeypatch):
    step_seconds = {"gformer": 0.1, "unet": 0.4}
    monkeypatch.setattr(
        run, "seconds_per_step", lambda p: step_seconds.pop(p["iris_train"]["network"])
    )
    params = recipe({"iris_train": {"steps": 100}})
    row = next(row for row in iris.baselines(params).rows if row.name == "unet")
    for _ in range(2):
        assert run._recipe_of(row, params)["iris_train"]["steps"] == 25


def test_mistakes_are_named():
    plan = face.ablation(recipe())
    with pytest.raises(UserError, match=r"no row vdsr_alone.*vdsr-alone"):
        run._skip_rows(plan, ["vdsr_alone"])
    for key in ("iris_evaluate.split", "face_train.network"):
        with pytest.raises(UserError, match=f"{key} has no effect"):
            run._require_effect(plan, {"face_train.steps": 9, key: "val"})
    with pytest.raises(UserError, match="-S: unknown key"):
        run._with_settings(recipe(), {"iris_train.step": 5})
    with pytest.raises(UserError, match="isn't a setting"):
        run._parse_settings(["steps"])
    assert run._parse_settings(["a.lr=1e-4", "a.b=[1, 2]"]) == {"a.lr": 1e-4, "a.b": [1, 2]}
