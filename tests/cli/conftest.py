import json

import pytest
from click.testing import CliRunner

from ort_core.cli.main import main


@pytest.fixture
def ort(tmp_path, monkeypatch):
    """Runs the command in an empty folder. It gives the text, or with --json the data."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, *more, status=0):
        arguments = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke
