import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from poolwright_acme.simulator import Acme
from typer.testing import CliRunner

from poolwright._cli.app import app
from poolwright.testing._supplies import USER_DATA
from tests.support.acme import install_plugin
from tests.support.shared import ROOT

COMMAND = [sys.executable, "-m", "poolwright"]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Commands in a folder of their own, with the example plugin installed and its simulator running."""
    (site := tmp_path / "site").mkdir()
    install_plugin(site, "acme", "from poolwright_acme import poolwright_platforms, poolwright_translate")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), str(ROOT / "examples/plugin")]))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "worker.ign").write_text(USER_DATA)

    def write(*documents):
        (tmp_path / "pools.yaml").write_text(yaml.safe_dump_all(documents))

    def arguments(line):
        command, *rest = line.split()
        boot = ["--user-data", "worker.ign"] if command in ("plan", "apply", "scale") else []
        return [command, "-f", "pools.yaml", *boot, *rest]

    def run(line, status=0):
        done = CliRunner().invoke(app, arguments(line), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    def start(line, **streams):
        return subprocess.Popen([*COMMAND, *arguments(line)], **streams)

    with Acme() as cloud:
        monkeypatch.setenv("ACME_URL", cloud.url)
        yield SimpleNamespace(
            cloud=cloud,
            write=write,
            run=run,
            start=start,
            json=lambda line, status=0: json.loads(run(f"{line} -o json", status).stdout)["pools"],
        )
