import json
import os
import subprocess

from tests.cli.conftest import COMMAND
from tests.support.acme import acme_pool
from tests.support.shared import ROOT, shared


def sandbox(*arguments, **environment):
    command = [*COMMAND, "sandbox", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, cwd=ROOT, timeout=280
    )


def test_the_demo_takes_a_pool_on_each_platform_through_its_life():
    files = [
        word
        for name in ("aws", "azure", "kubevirt", "powervs", "nutanix")
        for word in ("-f", f"examples/{name}.yaml")
    ]
    done = sandbox(*files, "--", "sh", "examples/demo.sh")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("): 3 to replace") == done.stdout.count("): destroyed") == 5


def test_no_real_endpoint_or_credential_reaches_the_command_and_its_status_comes_back():
    real = dict.fromkeys(
        (
            "AWS_PROFILE",
            "AWS_SESSION_TOKEN",
            "AWS_ENDPOINT_URL_EC2",
            "IBMCLOUD_API_KEY",
            "NUTANIX_API_KEY",
            "KUBECONFIG",
        ),
        "the-real-one",
    )
    done = sandbox("--", "sh", "-c", "env; exit 7", **real)
    assert (
        done.returncode == 7
        and "the-real-one" not in done.stdout
        and "AWS_ENDPOINT_URL=http://127.0.0.1:" in done.stdout
    )


def test_a_platform_that_the_sandbox_does_not_simulate_is_refused_inside_it(cli, tmp_path, monkeypatch):
    (supplies := tmp_path / "supplies.json").write_text(
        json.dumps({"platforms": [], "userData": "x", "bootImages": {}})
    )
    monkeypatch.setenv("POOLWRIGHT_SANDBOX", str(supplies))
    cli.write(acme_pool())
    assert "will not reach the real platform" in cli.run("apply --yes", 1).stderr
    assert not cli.cloud.calls


def test_a_folder_of_public_manifests_is_applied_and_destroyed_as_it_is():
    # Left out: two pools of 312 machines, which the Azure tests run, and files that are not valid.
    files = f"-f {shared('manifests')} --exclude=refused-* --exclude=azure-vmsize* --exclude=azure-market*"
    done = sandbox(
        *files.split(),
        "--",
        "sh",
        "-fc",
        " && ".join(
            f"poolwright {step} {files}" for step in ("apply --yes", "plan --check", "destroy --yes")
        ),
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("): destroyed") == done.stdout.count("): converged") == 26
