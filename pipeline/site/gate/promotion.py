"""The workspace's new model against the registry's champion: measure, decide, record, promote."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.core import paths
from pipeline.core.journal import Journal
from pipeline.iris.degradation import DegradationModel
from pipeline.iris.params import ExternalMatcherParams
from pipeline.site.gate.evidence import gather_evidence
from pipeline.site.gate.rules import CHALLENGER, CHAMPION, decide
from pipeline.tracking import champion_alias, runs
from pipeline.tracking.erasure import mark_versions
from pipeline.tracking.model_status import FORGOTTEN
from pipeline.tracking.registry import fetch_model
from pipeline.workspace.params_file import RetrainParams

_PASSED = "passed"  # From the decision until the promotion is complete.


class PromotionStatus(StrEnum):
    PROMOTED = "promoted"
    REFUSED = "refused"
    HELD = "held"
    SAME = "already the champion"


@dataclass(frozen=True)
class PromotionResult:
    version: int
    verdict: PromotionStatus
    reason: str = ""
    figures: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"gformer version {self.version}: {self.verdict}. {self.reason}".strip()


def run_promotion(
    params: RetrainParams,
    recipe: DegradationModel,
    own: ExternalMatcherParams,
    barred: Collection[str] = (),
) -> PromotionResult:
    """`barred` are DVC's hashes of the data that no champion may have trained on."""
    run = Journal(paths.journal("iris_adapt")).run()
    assert run is not None
    list(runs.sync())  # In case MLflow was down while the stage ran.
    if not champion_alias.version_of(run.fingerprint):
        runs.register_again(run)
    version, champion = champion_alias.version_of(run.fingerprint), champion_alias.champion()
    marked = {one.number for one in mark_versions(barred) if one.model == champion_alias.MODEL}
    if version in marked:  # They were forgotten while it trained.
        return PromotionResult(version, PromotionStatus.REFUSED, FORGOTTEN)
    if version == champion:
        if (tags := champion_alias.tags_of(version)).get("gate") != _PASSED:
            champion_alias.is_held()  # It notes a champion that a person chose.
            return PromotionResult(version, PromotionStatus.SAME)
        champion_alias.finish_promotion(version)
        return PromotionResult(version, PromotionStatus.PROMOTED, tags["gate.reason"])
    with TemporaryDirectory() as folder:
        # Both from the registry: what is judged is what would be served.
        models = {
            arm: fetch_model(f"{champion_alias.MODEL}/{number}", Path(folder, arm))
            for arm, number in ((CHAMPION, champion), (CHALLENGER, version))
            if number and number not in marked
        }
        evidence = gather_evidence(
            {arm: model for arm, model in models.items() if model}, recipe, own
        )
    decision = decide(evidence, params, must_gain=champion not in marked)
    verdict, reason = (
        PromotionStatus.PROMOTED if decision.promote else PromotionStatus.REFUSED,
        decision.reason,
    )
    if champion_alias.is_held() and decision.promote and champion not in marked:
        verdict = PromotionStatus.HELD
        reason += (
            "; but a person moved the alias back: `biorestore retrain --release` ends the hold"
        )
    promoting = verdict is PromotionStatus.PROMOTED
    champion_alias.record(
        version, _PASSED if promoting else verdict, reason, champion, decision.figures
    )
    if promoting:
        champion_alias.promote(version, replacing=champion)
    return PromotionResult(version, verdict, reason, decision.figures)
