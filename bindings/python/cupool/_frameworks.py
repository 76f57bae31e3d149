"""What the three framework modules share: which pool serves which GPU."""

import dataclasses

from ._device import Device
from ._errors import refusal
from ._ffi.handle import require
from ._pool import Pool


def check_pool(pool: Pool) -> int:
    """The ordinal of a pool that a framework can allocate from."""
    if require(pool, Pool, "pool").kind not in ("device", "managed"):
        raise refusal(f"the pool has {pool.kind} memory; pass one of a GPU's own, or of managed")
    return pool.device.ordinal


def keep(pool: Pool) -> Pool:
    """Returns a second object for the pool, which stays open when the caller closes theirs.

    It also sets ordinary_in_capture, since a framework expects memory that it allocates during a
    graph capture to be usable outside the graph.
    """
    pool.configure(ordinary_in_capture=True)
    own = object.__new__(Pool)
    own._handle = pool._share()
    return own._describe()


class Routes(dict[int, Pool]):
    """The pool for each GPU's ordinal. A GPU that was given none gets its default pool."""

    def __init__(self, pools: tuple[Pool, ...]) -> None:
        ordinals = [check_pool(pool) for pool in pools]
        if len(set(ordinals)) < len(ordinals):
            raise refusal("two pools are on the same GPU; pass one for each")
        super().__init__(zip(ordinals, map(keep, pools), strict=True))

    def __missing__(self, ordinal: int) -> Pool:
        return self.setdefault(ordinal, keep(Device(ordinal).pool))

    def renew(self, ordinal: int) -> None:
        """Replaces a pool whose context was reset by one with the same settings."""
        old = self[ordinal]
        self[ordinal] = Pool(Device(ordinal), **dataclasses.asdict(old.settings))
        self[ordinal].collect_on_pressure = old.collect_on_pressure
        self[ordinal].pressure_callbacks.extend(old.pressure_callbacks)
