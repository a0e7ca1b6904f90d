from tests.support.acme import rig

__all__ = ["rig"]
