"""Runs the pass continuously for NodePools on a Kubernetes cluster."""
