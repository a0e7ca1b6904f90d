"""Observe, decide, act, repeat."""

from poolwright._reconcile.driver import Driver, Task
from poolwright._reconcile.run import Run
from poolwright.plugin import Pool, PoolProvider


def driver_for(run: Run, pool: Pool, task: Task) -> Driver:
    provider = run.provider_class(pool)
    if provider is None:
        from poolwright._reconcile.external import ExternalDriver

        return ExternalDriver(run, pool, task)
    if issubclass(provider, PoolProvider):
        from poolwright._reconcile.managed import ManagedDriver

        return ManagedDriver(run, pool, task, provider)
    from poolwright._reconcile.machines import MachineDriver

    return MachineDriver(run, pool, task, provider)
