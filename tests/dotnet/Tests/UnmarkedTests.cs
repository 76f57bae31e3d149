using static CuPool.Tests.Rig;

namespace CuPool.Tests;

/// <summary>Stream B stands for a stream of another library, which may be reading any block.</summary>
public class UnmarkedTests
{
    private const int Length = 16 * MiB;

    [Fact]
    public void An_exported_buffer_goes_to_nobody_while_any_stream_is_busy()
    {
        using var rig = new Rig();
        DeviceBuffer<int> exported = rig.Pool.AllocateBuffer<int>(Length, rig.A);
        DevicePointer address = exported.Pointer;
        exported.MarkExported();
        Hold(rig.B);
        exported.Dispose();
        using (DeviceBuffer<int> next = rig.Pool.AllocateBuffer<int>(Length, rig.A))
            Assert.NotEqual(address, next.Pointer);
        Assert.InRange(rig.Pool.GetStatistics().QueuedBytes, 4L * Length, 8L * Length);
        OpenGate();
        rig.Pool.Trim();
        Assert.Equal(0, rig.Pool.GetStatistics().ReservedBytes);
        Assert.Throws<ObjectDisposedException>(exported.MarkExported);
    }

    [Fact]
    public void An_unmarked_pool_gives_a_freed_block_to_no_other_stream_while_any_is_busy()
    {
        using var rig = new Rig(options: new() { Flags = PoolFlags.UnmarkedStreams });
        using DeviceStream third = rig.Device.CreateStream(nonBlocking: true);
        DevicePointer address = rig.Pool.Allocate(4 * Length, rig.A);
        Hold(rig.B);
        rig.Pool.Free(address, rig.A);
        rig.A.Synchronize();
        using DeviceBuffer<int> next = rig.Pool.AllocateBuffer<int>(Length, third);
        Assert.NotEqual(address, next.Pointer);
    }

    [Fact]
    public void An_announcement_lasts_around_a_capture_and_ends_once()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> result = rig.Pool.AllocateBuffer<int>(1, rig.A);
        CaptureAnnouncement announcement = rig.Device.AnnounceCapture();
        using var graph = new Graph(rig, () => result.Fill(7, mode: CopyMode.Async));
        announcement.Dispose();
        announcement.Dispose();
        graph.Launch();
        Assert.Equal([7], result.ToArray());
    }
}
