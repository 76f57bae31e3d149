"""Uses both of an installed wheel's libraries on the simulated driver. It needs only Python."""

import sysconfig

import cupool

gpu = cupool.Device(0)
sent = bytes(range(256)) * 32768
# The second library makes DLPack's capsule, and must not be using another copy of the first.
with gpu.pool.upload(sent) as buffer, cupool.from_dlpack(buffer) as view:
    assert view.ptr == buffer.ptr
    assert bytes(view) == sent
gpu.stream.synchronize()
assert gpu.pool.stats().live_bytes == 0
print(f"The wheel works on {sysconfig.get_platform()}")
