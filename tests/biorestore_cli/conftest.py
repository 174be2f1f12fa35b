import sys

import dvc  # noqa: F401 (it logs to the stream that it finds on import, which must outlive a test)
import pytest

from biorestore_cli.main import main


@pytest.fixture
def biorestore(monkeypatch, capsys):
    """Runs a command, and returns what it printed or, if it `fails`, its error message."""

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["biorestore", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        assert bool(ended.value.code) == fails, ended.value.code
        printed = capsys.readouterr()
        run.stderr = printed.err
        return ended.value.code if fails else printed.out

    return run
