"""CuPy's and Numba's allocators: under the frameworks on a real GPU, and else under stand-ins."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


def cases_of(name, *folders):
    return f"""
        import sys
        sys.path[:0] = {[str(each) for each in (HERE, *folders)]!r}
        import allocator_cases
        allocator_cases.main({name!r})
    """


@pytest.mark.parametrize("name", ["cupy", "numba"])
def test_a_frameworks_blocks_are_safe_on_its_streams(run, name):
    run(name, cases_of(name))


@pytest.mark.parametrize(
    ("name", "count", "version"), [("cupy", 9, 13000), ("numba", 5, 13000), ("numba", 5, 12000)]
)
def test_a_stand_ins_blocks_are_safe_on_its_streams(
    simulator, child, monkeypatch, name, count, version
):
    monkeypatch.setenv("CUPOOL_SIM_VERSION", str(version))
    assert child(cases_of(name, HERE / "stand_ins")) == f"{count} done\n"


@pytest.mark.parametrize("expandable", ["0", "1"])
@pytest.mark.parametrize("peers", ["0", "1"])
def test_cupy_copies_between_gpus_whether_or_not_they_are_peers(
    two_gpus, child, monkeypatch, peers, expandable
):
    monkeypatch.setenv("CUPOOL_SIM_PEERS", peers)
    monkeypatch.setenv("CUPOOL_EXPANDABLE", expandable)
    code = f"""
        import sys
        sys.path.insert(0, {str(HERE / "stand_ins")!r})
        import cupool, cupy

        cupool.cupy.install()
        cuda, gpus = cupy.cuda, [cupool.Device(0), cupool.Device(1)]
        first = cuda.alloc(8)
        first.mem.owner.copy_from(b"abcdefgh")
        gpus[0].stream.synchronize()

        cuda.runtime.setDevice(1)
        second = cuda.alloc(8)
        second.copy_from_device(first + 4, 4)
        with cuda.Stream() as stream:
            (second + 4).copy_from_device_async(first, 2)
            (second + 6).copy_from_device_async(second, 2, stream)
            stream.synchronize()

        cuda.runtime.setDevice(0)
        first.copy_from_device_async(second, 8)
        found = bytearray(8)
        first.mem.owner.copy_to(found)
        assert [gpu.pool.stats().live_bytes for gpu in gpus] == [8, 8]
        print(found.decode(), type(first) is cuda.MemoryPointer)
    """
    assert child(code).split() == ["efghabef", str(peers == "1")]


def test_a_cupy_that_allows_no_subclass_is_warned_of_gpus_that_are_not_peers(
    two_gpus, child, monkeypatch
):
    monkeypatch.setenv("CUPOOL_SIM_PEERS", "0")
    code = f"""
        import sys
        sys.path.insert(0, {str(HERE / "stand_ins")!r})
        import cupool, cupy, pytest

        # Like that CuPy's MemoryPointer, slice takes two arguments and allows no subclass.
        cupy.cuda.MemoryPointer = slice
        cupool.cupy.install()
        first = cupy.cuda.alloc(8)
        cupy.cuda.runtime.setDevice(1)
        with pytest.warns(RuntimeWarning, match="no peer.*a plain Pool"):
            print(type(first).__name__, type(cupy.cuda.alloc(8)).__name__)
    """
    assert child(code).split() == ["slice", "slice"]


def test_cupy_sends_each_of_its_copies_through_the_targets_pointer(run):
    """With one GPU, this declares that it is not its own peer."""
    code = """
        from unittest import mock
        import cupool, cupy, numpy

        cupool.cupy._non_peers = lambda ordinal: {ordinal}
        cupool.cupy.install()
        runtime = cupy.cuda.runtime
        runtime.memcpyPeer = mock.Mock(wraps=runtime.memcpyPeer)
        runtime.memcpyPeerAsync = mock.Mock(wraps=runtime.memcpyPeerAsync)
        with cupy.cuda.Stream() as stream:
            source, target = cupy.asarray(numpy.arange(4)), cupy.zeros((3, 4), "i8")
            cupy.copyto(target[1], source)
            target[2, 2:].data.copy_from(source[1:].data, 16)
            assert target.tolist() == [[0, 0, 0, 0], [0, 1, 2, 3], [0, 0, 1, 2]]
        runtime.memcpyPeerAsync.assert_called_once_with(
            target.data.ptr + 32, 0, source.data.ptr, 0, 32, stream.ptr
        )
        runtime.memcpyPeer.assert_called_once()
        print("done")
    """
    run("cupy", code)
