"""The simulator refuses what the service refuses, so that the other tests mean something."""

import pytest
import requests

from tests.powervs.support import NAMED, load

CREATE = {
    "serverName": "one",
    "sysType": "s1022",
    "procType": "shared",
    "processors": 0.5,
    "memory": 32,
    "imageID": "image-1",
    "networks": [{"networkID": "net-1"}],
}
IMPORT = {"imageName": "a", "bucketName": "b", "imageFilename": "c", "region": "d", "bucketAccess": "public"}


@pytest.fixture
def status_of(rig):
    load(rig, NAMED | {"image": {"id": "image-1"}})
    form = {"grant_type": "urn:ibm:params:oauth:grant-type:apikey", "apikey": rig.simulator.API_KEY}
    token = requests.post(f"{rig.simulator.url}/identity/token", form, timeout=5).json()["access_token"]

    def call(method, path, body=None, zone="lon04"):
        crn = f"crn:v1:bluemix:public:power-iaas:{zone}:a/acct:space::"
        url = f"{rig.simulator.url}/pcloud/v1/cloud-instances/space/{path}"
        headers = {"Authorization": f"Bearer {token}", "CRN": crn}
        return requests.request(method, url, json=body, headers=headers, timeout=5).status_code

    return call


def test_a_bad_create_is_refused(status_of):
    for fault, status in [
        ({"serverName": "a" * 48}, 400),
        ({"processors": "0.5"}, 400),
        ({"procType": "dedicated"}, 400),
        ({"sysType": "e880"}, 400),
        ({"userTags": ["a/b:c"]}, 400),
        ({"userData": "A" * 64_516}, 400),
        ({"userData": "{}"}, 400),
        ({"networks": [{"networkID": "other"}]}, 404),
        ({"imageID": "other"}, 404),
    ]:
        assert status_of("POST", "pvm-instances", CREATE | fault) == status, fault
    assert status_of("POST", "pvm-instances", {"serverName": "one"}) == 422
    assert [status_of("POST", "pvm-instances", CREATE) for _ in range(2)] == [202, 409]


def test_a_call_needs_the_workspaces_crn_and_a_live_token(rig, status_of):
    assert [status_of("GET", "images", zone=zone) for zone in ("lon04", "lon06")] == [200, 403]
    rig.clock.advance(3600)
    assert status_of("GET", "images") == 401


def test_imports_run_one_at_a_time_and_take_no_dots(rig, status_of):
    rig.simulator.import_time = 10
    bodies = [IMPORT | {"imageName": name} for name in ("4.18", "first", "second")]
    assert [status_of("POST", "cos-images", body) for body in bodies] == [400, 202, 409]
