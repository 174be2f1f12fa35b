"""A decision of the gate as a page of markdown. It holds no name of a person or of a file."""

from collections.abc import Mapping

from pipeline.metrics.tables import Table
from pipeline.site.gate.scores import BASE, CHALLENGER, CHAMPION, NO_RESTORATION, SITE, figure_name

_OUTCOMES = {
    "passed": "This version passed every rule, and so is promoted.",
    "refused": "This version failed a rule, and so is not promoted.",
    "held": "This version passed every rule, but is not promoted.",
}
_GROUPS = {SITE: "The site's captures", BASE: "The base data"}
_SCORES = {
    "margin": ("Margin (higher is better)", ".4f"),
    "true_accepts": ("True accepts", ".1%"),
    "false_accepts": ("False accepts", ".3%"),
    "training_matches": ("Probes that match a training person", ".1%"),
    "identity_leakage": ("Identity leakage", ".1%"),
}
_LEGEND = (
    "A probe's margin is how much closer it is to its own eye than to the nearest other eye. Each "
    "figure is a mean over people, by the matcher that judges the gain. The tag `gate.figures` "
    "also has the audit's rates."
)


def decision_page(decision: str, reason: str, against: int, figures: Mapping[str, float]) -> str:
    """`against` is the champion's version, or 0 if there was none."""
    rival = f"The champion was version {against}." if against else "There was no champion."
    titles = {
        NO_RESTORATION: "No restoration",
        CHAMPION: f"Version {against}",
        CHALLENGER: "This version",
    }
    tables = [table for group in _GROUPS if (table := _table(group, titles, figures))]
    parts = [f"{rival} {_OUTCOMES[decision]}", f"**Why:** {reason}.", *tables]
    return "\n\n".join([*parts, _LEGEND] if tables else parts)


def _table(group: str, titles: Mapping[str, str], figures: Mapping[str, float]) -> str:
    """Returns a block of code, because MLflow shows a markdown table with no space in it."""
    models = [model for model in titles if figure_name(group, model, "margin") in figures]
    rows = [
        [title, *(format(figures[figure_name(group, model, score)], style) for model in models)]
        for score, (title, style) in _SCORES.items()
    ]
    table = Table([_GROUPS[group], *(titles[model] for model in models)], rows)
    return f"```\n{table.as_text()}\n```" if models else ""
