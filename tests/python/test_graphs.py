"""Graph heaps, from Python and under CuPy."""

import ctypes

import pytest

import cupool

MIB = 1 << 20


@pytest.mark.parametrize("expandable", [False, True])
def test_captures_reuse_their_temporaries_and_can_share_them(on_gpu, gate, expandable):
    pool = cupool.Pool(on_gpu.device, expandable=expandable, ordinary_in_capture=True)
    stream, graphs = on_gpu.a, []

    def capture(heap):
        graph = ctypes.c_uint64()
        gate.call("cuStreamBeginCapture", 10010, stream.native, 0)
        if heap:
            heap.join(stream)
        for _ in range(5):
            pool.buffer(8 * MIB, stream).fill(1, wait=False)
        gate.call("cuStreamEndCapture", 10000, stream.native, ctypes.addressof(graph))
        graphs.append(graph.value)
        return pool.stats().graph_bytes // MIB

    with cupool.GraphHeap(on_gpu.device) as heap:
        with pytest.raises(cupool.ArgumentError, match="begin the capture"):
            heap.join(stream)
        assert [capture(each) for each in (None, None, heap, heap, heap)] == [8, 16, 24, 24, 24]
    with pytest.raises(cupool.ClosedError):
        heap.join(stream)
    for graph in graphs:
        gate.call("cuGraphDestroy", 10000, graph)


def test_cupys_captures_reuse_and_share_their_temporaries(run):
    code = """
        import gc, threading, cupy, cupool

        MIB, gpu = 1 << 20, cupool.Device(0)
        for expandable in (False, True):
            pool = cupool.Pool(gpu, expandable=expandable)
            cupool.cupy.install(pool)
            given, stream = cupy.ones(4 * MIB, "f4"), cupy.cuda.Stream(non_blocking=True)
            out = cupy.empty_like(given)
            cupy.add(given + 1, 1, out=out)
            cupy.cuda.Device().synchronize()

            def capture(steps, heap):
                with stream:
                    stream.begin_capture()
                    if heap:
                        heap.join(stream)
                    value = given
                    for _ in range(steps):
                        cycle = [value + 1]
                        cycle.append(cycle)
                        value = cycle[0]
                        collector = threading.Thread(target=gc.collect, args=(0,))
                        del cycle
                        collector.start()
                        collector.join()
                    cupy.add(value, 1, out=out)
                    return stream.end_capture(), steps

            gc.disable()
            graphs = [capture(10, None)]
            assert 16 * MIB <= pool.stats().graph_bytes <= 48 * MIB
            with cupool.GraphHeap(gpu) as heap:
                graphs += [capture(steps, heap) for steps in range(3, 9)]
            assert pool.stats().graph_bytes <= 96 * MIB
            others = [cupy.zeros_like(given) for _ in range(4)]
            for graph, steps in graphs:
                graph.launch()
                assert out.min() == out.max() == steps + 2
            assert not any(each.any() for each in others)
        print("done")
    """
    run("cupy", code)
