"""The workspace's new model against the registry's champion: measure, decide, record, promote."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline import paths
from pipeline.iris.degrade import Recipe
from pipeline.iris.params import OwnMatcher
from pipeline.journal import Journal
from pipeline.site.gate import CHALLENGER, CHAMPION, decide
from pipeline.site.params import Retrain
from pipeline.site.trials import gather
from pipeline.standing import FORGOTTEN
from pipeline.tracking import promotion, runs
from pipeline.tracking.erasure import mark_versions
from pipeline.tracking.registry import fetch_model

_PASSED = "passed"  # From the decision until the promotion is complete.


class Verdict(StrEnum):
    PROMOTED = "promoted"
    REFUSED = "refused"
    HELD = "held"
    SAME = "already the champion"


@dataclass(frozen=True)
class Result:
    version: int
    verdict: Verdict
    reason: str = ""
    figures: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"gformer version {self.version}: {self.verdict}. {self.reason}".strip()


def hold_contest(
    params: Retrain, recipe: Recipe, own: OwnMatcher, barred: Collection[str] = ()
) -> Result:
    """`barred` are DVC's hashes of the data that no champion may have trained on."""
    run = Journal(paths.journal("iris_adapt")).run()
    assert run is not None
    list(runs.sync())  # In case MLflow was down while the stage ran.
    if not promotion.version_of(run.fingerprint):
        runs.register_again(run)
    version, champion = promotion.version_of(run.fingerprint), promotion.champion()
    marked = {one.number for one in mark_versions(barred) if one.model == promotion.MODEL}
    if version in marked:  # They were forgotten while it trained.
        return Result(version, Verdict.REFUSED, FORGOTTEN)
    if version == champion:
        if (tags := promotion.tags_of(version)).get("gate") != _PASSED:
            promotion.is_held()  # It notes a champion that a person chose.
            return Result(version, Verdict.SAME)
        promotion.finish_promotion(version)
        return Result(version, Verdict.PROMOTED, tags["gate.reason"])
    with TemporaryDirectory() as folder:
        # Both from the registry: what is judged is what would be served.
        models = {
            arm: fetch_model(f"{promotion.MODEL}/{number}", Path(folder, arm))
            for arm, number in ((CHAMPION, champion), (CHALLENGER, version))
            if number and number not in marked
        }
        evidence = gather({arm: model for arm, model in models.items() if model}, recipe, own)
    decision = decide(evidence, params, must_gain=champion not in marked)
    verdict, reason = Verdict.PROMOTED if decision.promote else Verdict.REFUSED, decision.reason
    if promotion.is_held() and decision.promote and champion not in marked:
        verdict = Verdict.HELD
        reason += (
            "; but a person moved the alias back: `biorestore retrain --release` ends the hold"
        )
    promoting = verdict is Verdict.PROMOTED
    promotion.record(version, _PASSED if promoting else verdict, reason, champion, decision.figures)
    if promoting:
        promotion.promote(version, replacing=champion)
    return Result(version, verdict, reason, decision.figures)
