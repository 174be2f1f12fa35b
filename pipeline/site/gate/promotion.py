"""Tests the workspace's new model against the registry's champion, and promotes it if it wins."""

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
from pipeline.site.gate.page import decision_page
from pipeline.site.gate.rules import decide
from pipeline.site.gate.scores import CHALLENGER, CHAMPION
from pipeline.tracking import champion_alias, decisions, runs
from pipeline.tracking.erasure import mark_versions
from pipeline.tracking.model_status import FORGOTTEN
from pipeline.tracking.registry import fetch_model
from pipeline.workspace.params_file import RetrainParams

_PASSED = "passed"  # The `gate` tag between the decision and the end of the promotion.


class PromotionStatus(StrEnum):
    PROMOTED = "promoted"
    REFUSED = "refused"
    HELD = "held"
    SAME = "already the champion"


@dataclass(frozen=True)
class PromotionResult:
    version: int
    status: PromotionStatus
    reason: str = ""
    figures: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"gformer version {self.version}: {self.status}. {self.reason}".strip()


def run_promotion(
    params: RetrainParams,
    degradation: DegradationModel,
    external: ExternalMatcherParams,
    forgotten_data: Collection[str] = (),
) -> PromotionResult:
    """Measures, decides, records the decision in the registry, and moves the champion alias.

    `forgotten_data` has DVC's hashes of the data with a forgotten person in it, on which no
    champion may have trained.
    """
    run = Journal(paths.journal("iris_adapt")).run()
    assert run is not None
    list(runs.sync())  # In case MLflow was down while the stage ran.
    if not champion_alias.version_of(run.fingerprint):
        runs.register_again(run)
    version, champion = champion_alias.version_of(run.fingerprint), champion_alias.champion()
    tainted = {
        entry.number
        for entry in mark_versions(forgotten_data)
        if entry.model == champion_alias.MODEL
    }
    if version in tainted:  # A person was forgotten while it trained on them.
        refusal = PromotionResult(version, PromotionStatus.REFUSED, FORGOTTEN)
        if "gate" not in champion_alias.tags_of(version):  # An earlier decision keeps its page.
            _record(refusal, champion)
        return refusal
    if version == champion:
        if (tags := champion_alias.tags_of(version)).get("gate") != _PASSED:
            champion_alias.note_champion()
            return PromotionResult(version, PromotionStatus.SAME)
        champion_alias.finish_promotion(version)
        return PromotionResult(version, PromotionStatus.PROMOTED, tags["gate.reason"])
    with TemporaryDirectory() as folder:
        # Both come from the registry, so that the files judged are those that would be served.
        models = {
            role: fetch_model(f"{champion_alias.MODEL}/{number}", Path(folder, role))
            for role, number in ((CHAMPION, champion), (CHALLENGER, version))
            if number and number not in tainted
        }
        evidence = gather_evidence(
            {role: model for role, model in models.items() if model}, degradation, external
        )
    decision = decide(evidence, params, must_gain=champion not in tainted)
    status = PromotionStatus.PROMOTED if decision.promote else PromotionStatus.REFUSED
    reason = decision.reason
    champion_alias.note_champion()
    if champion_alias.is_held() and decision.promote and champion not in tainted:
        status = PromotionStatus.HELD
        reason += (
            "; but a person moved the alias back: `biorestore retrain --release` ends the hold"
        )
    result = PromotionResult(version, status, reason, decision.figures)
    _record(result, champion)
    if status is PromotionStatus.PROMOTED:
        champion_alias.promote(version, replacing=champion)
    return result


def _record(result: PromotionResult, against: int) -> None:
    decision = _PASSED if result.status is PromotionStatus.PROMOTED else result.status
    page = decision_page(decision, result.reason, against, result.figures)
    decisions.show_decision(result.version, decision, page)
    decisions.record_decision(result.version, decision, result.reason, against, result.figures)
