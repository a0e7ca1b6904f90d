"""The kubelet and Linux settings of an agent pool."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from poolwright.plugin import Spec, matching

UnsafeSysctl = Annotated[
    str,
    matching(
        r"kernel\.(?:shm|msg).+|kernel\.sem|fs\.mqueue\..+|net\..+",
        "is not one that AKS allows; use kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.* or net.*",
    ),
]
Milliseconds = Annotated[str, matching(r"[0-9.]+ms", "is not in milliseconds; write it as 100ms is written")]


class KubeletConfig(Spec):
    allowed_unsafe_sysctls: tuple[UnsafeSysctl, ...] | None = None
    container_log_max_files: int | None = Field(None, ge=2)
    container_log_max_size_mb: int | None = Field(None, alias="containerLogMaxSizeMB")
    cpu_cfs_quota: bool | None = None
    cpu_cfs_quota_period: Milliseconds | None = None
    cpu_manager_policy: Literal["none", "static"] | None = None
    fail_swap_on: bool | None = None
    image_gc_high_threshold: int | None = Field(None, ge=0, le=100)
    image_gc_low_threshold: int | None = Field(None, ge=0, le=100)
    pod_max_pids: int | None = Field(None, ge=-1)
    topology_manager_policy: Literal["none", "best-effort", "restricted", "single-numa-node"] | None = None

    def rules(self) -> Iterator[tuple[str, str]]:
        low, high = self.image_gc_low_threshold, self.image_gc_high_threshold
        if low is not None and high is not None and low > high:
            yield "imageGcLowThreshold", f"is above imageGcHighThreshold; set it to {high} or less"


def _port_range(text: str) -> str:
    found = re.fullmatch(r"([0-9]{4,5}) ([0-9]{5})", text)
    first, last = map(int, found.groups()) if found else (0, 0)
    if not (1024 <= first <= min(last, 60999) and 32768 <= last <= 65000):
        raise ValueError("is not a usable range; write 'first last', in 1024 to 60999 and 32768 to 65000")
    return text


class Sysctls(Spec):
    """The aliases are the manifest's spellings, which capitalise TCP and IP where AKS does not."""

    fs_aio_max_nr: int | None = Field(None, ge=65_536, le=6_553_500)
    fs_file_max: int | None = Field(None, ge=8192, le=12_000_500)
    fs_inotify_max_user_watches: int | None = Field(None, ge=781_250, le=2_097_152)
    fs_nr_open: int | None = Field(None, ge=8192, le=20_000_500)
    kernel_threads_max: int | None = Field(None, ge=20, le=513_785)
    net_core_netdev_max_backlog: int | None = Field(None, ge=1000, le=3_240_000)
    net_core_optmem_max: int | None = Field(None, ge=20_480, le=4_194_304)
    net_core_rmem_default: int | None = Field(None, ge=212_992, le=134_217_728)
    net_core_rmem_max: int | None = Field(None, ge=212_992, le=134_217_728)
    net_core_somaxconn: int | None = Field(None, ge=4096, le=3_240_000)
    net_core_wmem_default: int | None = Field(None, ge=212_992, le=134_217_728)
    net_core_wmem_max: int | None = Field(None, ge=212_992, le=134_217_728)
    port_range: Annotated[str, AfterValidator(_port_range)] | None = Field(
        None, alias="netIpv4IPLocalPortRange"
    )
    net_ipv4_neigh_default_gc_thresh1: int | None = Field(None, ge=128, le=80_000)
    net_ipv4_neigh_default_gc_thresh2: int | None = Field(None, ge=512, le=90_000)
    net_ipv4_neigh_default_gc_thresh3: int | None = Field(None, ge=1024, le=100_000)
    fin_timeout: int | None = Field(None, ge=5, le=120, alias="netIpv4TCPFinTimeout")
    keepalive_probes: int | None = Field(None, ge=1, le=15, alias="netIpv4TCPKeepaliveProbes")
    keepalive_time: int | None = Field(None, ge=30, le=432_000, alias="netIpv4TCPKeepaliveTime")
    keepalive_interval: int | None = Field(None, ge=1, le=75, alias="netIpv4TCPkeepaliveIntvl")
    max_syn_backlog: int | None = Field(None, ge=128, le=3_240_000, alias="netIpv4TCPMaxSynBacklog")
    max_tw_buckets: int | None = Field(None, ge=8000, le=1_440_000, alias="netIpv4TCPMaxTwBuckets")
    tw_reuse: bool | None = Field(None, alias="netIpv4TCPTwReuse")
    net_netfilter_nf_conntrack_buckets: int | None = Field(None, ge=65_536, le=147_456)
    net_netfilter_nf_conntrack_max: int | None = Field(None, ge=131_072, le=1_048_576)
    vm_max_map_count: int | None = Field(None, ge=65_530, le=262_144)
    vm_swappiness: int | None = Field(None, ge=0, le=100)
    vm_vfs_cache_pressure: int | None = Field(None, ge=1, le=500)


class LinuxOSConfig(Spec):
    swap_file_size_mb: int | None = Field(None, ge=1, alias="swapFileSizeMB")
    sysctls: Sysctls | None = None
    transparent_huge_page_defrag: Literal["always", "defer", "defer+madvise", "madvise", "never"] | None = (
        None
    )
    transparent_huge_page_enabled: Literal["always", "madvise", "never"] | None = None
