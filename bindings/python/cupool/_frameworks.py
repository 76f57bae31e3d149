"""What the three framework modules share: which pool serves which GPU."""

import dataclasses
import warnings

from . import raw
from ._device import Device
from ._errors import Error, check, refusal
from ._ffi.handle import require
from ._pool import Pool


def check_pool(pool: Pool) -> int:
    """Refuses a pool that a framework cannot allocate from, or returns its GPU's ordinal."""
    if require(pool, Pool, "pool").kind not in ("device", "managed"):
        raise refusal(f"the pool has {pool.kind} memory; pass one of a GPU's own, or of managed")
    return pool.device.ordinal


def keep(pool: Pool) -> Pool:
    """Returns a second object for the pool, which stays open when the caller closes theirs.

    It also sets what a framework's programs expect of an allocator. They use a capture's memory
    outside the graph, and they read a block on other streams without telling the allocator.
    """
    pool.configure(ordinary_in_capture=True, unmarked_streams=True)
    own = object.__new__(Pool)
    own._handle = pool._share()
    return own._describe()


class Routes(dict[int, Pool]):
    """The pool for each GPU's ordinal. A GPU that was given none gets its default pool, which is
    made expandable if it does not exist yet.

    A framework expects its GPUs to reach each other's memory once it has enabled peer access, but
    that switch does not cover a pool. So each GPU in use is granted access to the others' pools.
    GPUs that are not peers cannot be granted it. With needs_peers that gives a warning, because the
    framework then has no way to copy between them.
    """

    def __init__(self, pools: tuple[Pool, ...], needs_peers: bool = True) -> None:
        ordinals = [check_pool(pool) for pool in pools]
        if len(set(ordinals)) < len(ordinals):
            raise refusal("two pools are on the same GPU; pass one for each")
        super().__init__()
        if not pools:
            check(raw.cupool_prefer_expandable())
        self._needs_peers = needs_peers
        self._all: dict[Pool, int] = {}
        self.update(zip(ordinals, map(self.add, pools), strict=True))

    def add(self, pool: Pool) -> Pool:
        """Keeps a pool that the framework will allocate from, and returns the kept object."""
        own, ordinal = keep(pool), check_pool(pool)
        self._all[own] = ordinal
        for other, other_ordinal in tuple(self._all.items()):
            if other_ordinal != ordinal:
                self._grant(own, other_ordinal)
                self._grant(other, ordinal)
        return own

    def _grant(self, pool: Pool, ordinal: int) -> None:
        if pool.kind != "device" or pool.settings.plain:
            return
        try:
            pool.set_access(ordinal, True)
        except Error as error:
            if error.status != raw.CUPOOL_ERROR_NOT_SUPPORTED:
                raise
            if self._needs_peers:
                warnings.warn(
                    f"GPU {ordinal} is no peer of GPU {pool.device.ordinal}, so this framework "
                    "cannot copy a pool's arrays between them; give install a plain Pool for each",
                    RuntimeWarning,
                    stacklevel=1,
                )

    def __missing__(self, ordinal: int) -> Pool:
        check(raw.cupool_prefer_expandable())
        return self.setdefault(ordinal, self.add(Device(ordinal).pool))

    def renew(self, ordinal: int) -> None:
        """Replaces a pool whose context was reset by one with the same settings."""
        old = self[ordinal]
        del self._all[old]
        self[ordinal] = self.add(Pool(Device(ordinal), **dataclasses.asdict(old.settings)))
        self[ordinal].collect_on_pressure = old.collect_on_pressure
        self[ordinal].pressure_callbacks.extend(old.pressure_callbacks)
