"""Installs programs from conda-forge, once for all workers and runs."""

import asyncio

import rattler
from filelock import FileLock


def install(packages, prefix):
    async def solve_and_install():
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    prefix.parent.mkdir(exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            asyncio.run(solve_and_install())
            (prefix / "complete").touch()
