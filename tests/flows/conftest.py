import os
import shutil
import tempfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import flows  # noqa: F401 (it gives the temporary server time to start on a busy machine)
from tests.recipes import ROOT

# Before Prefect reads its settings: no server, and none of the user's profiles.
os.environ.pop("PREFECT_API_URL", None)
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="prefect")


@pytest.fixture
def graph():
    """Returns a function that writes a dvc.yaml of shell commands."""
    shutil.copy(ROOT / "params.yaml", ".")
    Path(".dvc").mkdir()
    Path(".dvc/config").write_text("[core]\nno_scm = true\ncheck_update = false\n")

    def write(**stages):
        """A stage is (command, pool, *deps). Each attempt adds a line to NAME.tries."""
        definitions = {
            name: {
                "cmd": f"echo >>{name}.tries; {command} && touch {name}",
                "meta": {"pool": pool},
                "deps": deps,
                "outs": [name],
            }
            for name, (command, pool, *deps) in stages.items()
        }
        YAML().dump({"stages": definitions}, Path("dvc.yaml"))

    return write
