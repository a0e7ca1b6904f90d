"""Prism Central on loopback."""

from poolwright_nutanix._simulator.server import NutanixSimulator

__all__ = ["NutanixSimulator"]
