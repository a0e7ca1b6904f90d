import pytest

import poolwright
from poolwright.testing._suite import converged
from poolwright.testing.conformance import Rig, hosted_cluster, node_pool
from poolwright_powervs._settings import IAM_VARIABLE, _url
from poolwright_powervs._simulator import PowerVSSimulator


def test_destroy_without_the_cluster_does_not_pass_over_an_imported_image():
    with Rig(PowerVSSimulator) as rig:
        for replicas in (1, 0):
            manifest = node_pool("PowerVS", {"systemType": "s1022"}, replicas=replicas)
            converged(rig.apply(rig.load(hosted_cluster("PowerVS"), manifest)))
        with pytest.raises(poolwright.Refused, match="add the HostedCluster demo"):
            rig.destroy(rig.load(manifest))


@pytest.mark.parametrize(("url", "sandboxed"), [("http://iam.invalid", False), ("https://iam.invalid", True)])
def test_an_endpoint_off_loopback_needs_https_and_no_sandbox(monkeypatch, url, sandboxed):
    monkeypatch.setenv(IAM_VARIABLE, url)
    with pytest.raises(poolwright.InputError, match="not on loopback"):
        _url(IAM_VARIABLE, "unused", sandboxed)
