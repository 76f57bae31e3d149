using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class GraphTests
{
    private const int Length = 4 * MiB;

    [Theory, InlineData(false), InlineData(true)]
    public void A_capture_reuses_its_temporaries_and_nothing_else_gets_them(bool expandable)
    {
        using var rig = new Rig(options: expandable ? new() { Expandable = true } : new() { Flags = PoolFlags.OrdinaryInCapture });
        using DeviceBuffer<int> results = rig.Pool.AllocateBuffer<int>(20, rig.A);
        var temporaries = new HashSet<DevicePointer>();
        using (var graph = new Graph(rig, () => Array.ForEach(Count(0, 20), step => temporaries.Add(Step(rig, results, step)))))
        {
            DevicePointer temporary = Assert.Single(temporaries);
            Assert.InRange(rig.Pool.GetStatistics().GraphBytes, 16 * MiB, 64 * MiB);
            Assert.Contains(rig.Pool.GetSegments(), segment => segment.IsInGraphHeap && segment.Start == temporary);

            using DeviceBuffer<int> bystander = rig.Pool.AllocateBuffer<int>(Length, rig.A);
            bystander.Fill(-1);
            graph.Launch();
            Assert.Equal(Count(0, 20), results.ToArray());
            Assert.Equal([-1], bystander.ToArray().Distinct());
        }
        AssertGraphMemoryReturns(rig);
    }

    [Fact]
    public void Graphs_that_join_a_heap_share_their_temporaries()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> results = rig.Pool.AllocateBuffer<int>(3, rig.A);
        using var heap = new GraphHeap();
        var temporaries = new HashSet<DevicePointer>();
        Graph[] graphs = [.. Count(0, 3).Select(step => new Graph(rig, () =>
        {
            heap.Join(rig.A);
            temporaries.Add(Step(rig, results, step));
        }))];
        Assert.Single(temporaries);

        // The graphs hold the memory, though the heap's object has gone.
        heap.Dispose();
        rig.Pool.Trim();
        results.Fill(-1);
        graphs[2].Launch();
        graphs[0].Launch();
        Assert.Equal([0, -1, 2], results.ToArray());
        Array.ForEach(graphs, graph => graph.Dispose());
        AssertGraphMemoryReturns(rig);
    }

    [Fact]
    public void A_freed_block_of_a_heap_can_be_taken_again_as_its_graph_left_it()
    {
        using var rig = new Rig();
        using var heap = new GraphHeap();
        DevicePointer first = default, second = default;
        using var graph = new Graph(rig, () =>
        {
            (first, second) = (heap.Allocate(rig.Pool, 4, rig.A), heap.Allocate(rig.Pool, 4, rig.A));
            rig.A.Fill(second, 7, 1, CopyMode.Async);
            rig.Pool.Free(first, rig.A);
            rig.Pool.Free(second, rig.A);
        });
        graph.Launch();
        using DeviceBuffer<int> output = heap.AllocateBuffer<int>(rig.Pool, 1, rig.A, second);
        Assert.Equal((second, "7"), (output.Pointer, output.Format()));
        Assert.Throws<ArgumentException>(() => heap.Allocate(rig.Pool, 4, rig.A, second));
    }

    [Fact]
    public void An_older_buffer_that_is_disposed_in_a_capture_is_held_for_the_graph()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> result = rig.Pool.AllocateBuffer<int>(1, rig.A);
        DeviceBuffer<int> weights = rig.Pool.AllocateBuffer<int>(Length, rig.A);
        DevicePointer address = weights.Pointer;
        using var graph = new Graph(rig, weights.Dispose);
        using DeviceBuffer<int> next = rig.Pool.AllocateBuffer<int>(Length, rig.A);
        Assert.NotEqual(address, next.Pointer);
    }

    [Fact]
    public void A_heap_refuses_a_stream_that_is_not_capturing_and_use_after_disposal()
    {
        using var rig = new Rig();
        var heap = new GraphHeap();
        Assert.Contains("captur", Record.Exception(() => heap.Join(rig.A))?.Message);
        Assert.Throws<ArgumentNullException>(() => heap.Allocate(null!, 1));
        heap.Dispose();
        Assert.Throws<ObjectDisposedException>(() => heap.AllocateBuffer<int>(rig.Pool, 1));
    }

    /// <summary>Sets one result to its index, by way of a temporary, whose address it returns.</summary>
    private static DevicePointer Step(Rig rig, DeviceBuffer<int> results, int index)
    {
        using DeviceBuffer<int> temporary = rig.Pool.AllocateBuffer<int>(Length, rig.A);
        temporary.Fill(index, mode: CopyMode.Async);
        rig.A.Copy(results.Pointer + (4 * index), temporary.Pointer, 4, CopyMode.Async);
        return temporary.Pointer;
    }

    // The driver reports a graph's death on a thread of its own, a little later.
    private static void AssertGraphMemoryReturns(Rig rig) => Assert.True(SpinWait.SpinUntil(() =>
    {
        rig.Pool.Trim();
        return rig.Pool.GetStatistics().GraphBytes == 0;
    }, TimeSpan.FromSeconds(20)));
}
