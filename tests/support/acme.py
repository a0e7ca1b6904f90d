"""The example plugin's platform, which is the quickest way to a real HTTP cloud for tests of the core."""

import textwrap

import poolwright_acme
import pytest
from poolwright_acme.simulator import Acme

from poolwright.testing.conformance import Rig, node_pool

PLUGINS = (poolwright_acme,)


def acme_pool(flavor="small", **spec):
    return node_pool("Acme", {"flavor": flavor}, **spec)


def rolling(surge, unavailable, **management):
    replace = {
        "strategy": "RollingUpdate",
        "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable},
    }
    return {"upgradeType": "Replace", "replace": replace, **management}


def install_plugin(folder, name, source):
    """Lay a one-module distribution out in a folder, as pip would."""
    module = name.replace("-", "_")
    (folder / f"{module}.py").write_text(textwrap.dedent(source))
    info = folder / f"{module}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[poolwright]\n{name} = {module}\n")


@pytest.fixture
def rig():
    with Rig(Acme, PLUGINS) as rig:
        yield rig
