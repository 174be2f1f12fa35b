"""What each stage imports. Run as a module, this writes it into dvc.yaml."""

import re
import textwrap
from functools import cache
from pathlib import Path

import grimp

from pipeline.workspace.graph import CODE_PREFIXES, STAGE_PACKAGES
from pipeline.workspace.stages import STAGE_MODULES

ROOT = Path(__file__).parents[1]
# These can't change a result. Nor can the runner, which imports the stages and not the reverse.
EXEMPT = {"biorestore.errors", "pipeline.core.errors", "pipeline.core.progress"}
RESOURCES = {
    "pipeline.metrics.report": "pipeline/metrics/report.html",
    "pipeline.face.datasets.ict": "pipeline/face/datasets/ict.sha256",
}


@cache
def _graph():
    return grimp.build_graph(*STAGE_PACKAGES, cache_dir=None)


def code_of(stage):
    modules = _graph().find_upstream_modules(STAGE_MODULES[stage]) | {STAGE_MODULES[stage]}
    files = {module.replace(".", "/") + ".py" for module in modules - EXEMPT}
    resources = {RESOURCES[module] for module in modules & RESOURCES.keys()}
    return {file for file in files if (ROOT / file).exists()} | resources


def _rewrite(match):
    head, name, indent, listed = match.groups()
    code = set.intersection(*(code_of(s) for s in STAGE_MODULES if s.partition("@")[0] == name))
    entries = [entry.strip() for entry in listed.split(",")]
    data = [entry for entry in entries if not entry.startswith(CODE_PREFIXES)]
    lines = [
        line
        for group in (data, sorted(code))
        for line in textwrap.wrap(", ".join(group) + ",", 98 - len(indent), break_long_words=False)
    ]
    return f"{head}{indent}deps: [\n" + "\n".join(f"{indent}  {line}" for line in lines)[:-1] + "]"


if __name__ == "__main__":
    path = ROOT / "dvc.yaml"
    stage = re.compile(r"(^  (\w+):\n.*?)^( +)deps: \[(.*?)\]", re.MULTILINE | re.DOTALL)
    path.write_text(stage.sub(_rewrite, path.read_text()))
