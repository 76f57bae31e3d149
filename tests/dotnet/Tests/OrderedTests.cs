using static CuPool.Tests.Rig;

namespace CuPool.Tests;

/// <summary>An ordered mark, copy or fill delays a block's reuse, and makes no stream wait.</summary>
public class OrderedTests
{
    // No fill of the driver's can repeat this value, so it takes several steps.
    private const long Wide = 0x0102030405060708;

    // Each uses a block of stream A's on stream B.
    private static readonly Dictionary<string, Way> Enqueued = new()
    {
        ["pointer mark"] = new(x => x.Block.Pointer.MarkUsed(x.B), x => x.Block.Pointer.MarkUsed(x.B, ordered: true)),
        ["buffer mark"] = new(x => x.Block.MarkUsed(x.B), x => x.Block.MarkUsed(x.B, ordered: true)),
        ["copy"] = WithMode((x, mode) => x.B.Copy(x.Mine.Pointer, x.Block.Pointer, 16, mode)),
        ["rows"] = WithMode((x, mode) => x.B.Copy2D(x.Block.Pointer, 8, x.Mine.Pointer, 8, 4, 2, mode)),
        ["batch"] = WithMode((x, mode) => x.B.CopyBatch([x.Mine.Pointer], [x.Block.Pointer], [16], mode)),
        ["buffer copy"] = WithMode((x, mode) => x.Block.CopyTo(x.Mine, x.B, mode)),
        ["fill"] = WithMode((x, mode) => x.Block.Fill(0, x.B, mode)),
        ["wide fill"] = WithMode((x, mode) => x.B.Fill(x.Block.Pointer, Wide, 2, mode)),
    };

    private static readonly Dictionary<string, Way> All = new(Enqueued)
    {
        ["waiting fill"] = WithMode((x, mode) => x.Block.Fill(Wide, x.B, mode), CopyMode.Wait),
        ["from span"] = new(x => x.Block.CopyFrom([1], x.B), x => x.Block.CopyFrom([1], x.B, ordered: true)),
        ["to span"] = new(x => x.Block.CopyTo(new long[2], x.B), x => x.Block.CopyTo(new long[2], x.B, ordered: true)),
        ["to array"] = new(x => x.Block.ToArray(x.B), x => x.Block.ToArray(x.B, ordered: true)),
        ["from task"] = new(x => x.Block.CopyFromAsync(new long[2], x.B).Wait(),
            x => x.Block.CopyFromAsync(new long[2], x.B, ordered: true).Wait()),
        ["to task"] = new(x => x.Block.CopyToAsync(new long[2], x.B).Wait(),
            x => x.Block.CopyToAsync(new long[2], x.B, ordered: true).Wait()),
        ["pinned task"] = new(x => x.B.CopyAsync(x.Pinned.Memory, x.Block.Pointer).Wait(),
            x => x.B.CopyAsync(x.Pinned.Memory, x.Block.Pointer, ordered: true).Wait()),
    };

    public static TheoryData<string> EnqueuedWays => [.. Enqueued.Keys];

    public static TheoryData<string> AllWays => [.. All.Keys];

    [Theory, MemberData(nameof(AllWays))]
    public async Task The_default_waits_for_the_blocks_own_stream(string way) =>
        Assert.False(await EndsWhileHomeIsHeld(All[way].Default, milliseconds: 100));

    [Theory, MemberData(nameof(AllWays))]
    public async Task An_ordered_use_does_not_wait_for_the_blocks_own_stream(string way) =>
        Assert.True(await EndsWhileHomeIsHeld(All[way].Ordered, milliseconds: 20_000));

    [Theory, MemberData(nameof(EnqueuedWays))]
    public void An_ordered_use_still_delays_reuse(string way)
    {
        using var rig = new Rig();
        using var blocks = new Blocks(rig);
        DevicePointer address = blocks.Block.Pointer;
        Hold(rig.B);
        Enqueued[way].Ordered(blocks);
        blocks.Block.Dispose();
        using DeviceBuffer<long> other = rig.Pool.AllocateBuffer<long>(2, rig.A);
        Assert.NotEqual(address, other.Pointer);
        rig.A.Synchronize();
        Assert.NotEqual(0, rig.Pool.GetStatistics().QueuedBytes);
        OpenGate();
        rig.B.Synchronize();
        rig.A.Synchronize();
        Assert.Equal(0, rig.Pool.GetStatistics().QueuedBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Ordered_copies_and_fills_move_their_bytes(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using DeviceBuffer<long> block = rig.Pool.AllocateBuffer<long>(3, rig.A);
        rig.A.Synchronize();
        block.Fill(Wide, rig.B, CopyMode.Async | CopyMode.Ordered);
        block.CopyFrom([1], rig.B, ordered: true);
        Assert.Equal([1, Wide, Wide], block.ToArray(rig.B, ordered: true));
        Assert.Throws<ArgumentOutOfRangeException>("mode", () => block.Fill(0, rig.B, (CopyMode)4 | CopyMode.Ordered));
    }

    private static Way WithMode(Action<Blocks, CopyMode> use, CopyMode mode = CopyMode.Async) =>
        new(x => use(x, mode), x => use(x, mode | CopyMode.Ordered));

    private static async Task<bool> EndsWhileHomeIsHeld(Action<Blocks> use, int milliseconds)
    {
        using var rig = new Rig();
        using var blocks = new Blocks(rig);
        Hold(rig.A);
        Task used = Task.Run(() =>
        {
            use(blocks);
            // A sync would also run the slow frees of earlier tests, which wait for the held stream.
            SpinWait.SpinUntil(rig.B.Query);
        });
        bool ended = await Task.WhenAny(used, Task.Delay(milliseconds)) == used;
        Assert.False(rig.A.Query());
        OpenGate();
        await used;
        return ended;
    }

    private sealed record Way(Action<Blocks> Default, Action<Blocks> Ordered);

    /// <summary>A block of stream A's, after whose allocation an event has ordered stream B, and memory of B's own.</summary>
    private sealed class Blocks : IDisposable
    {
        public Blocks(Rig rig)
        {
            B = rig.B;
            Pinned = rig.Device.PinnedPool.Rent<long>(2);
            Mine = rig.Pool.AllocateBuffer<long>(2, B);
            Block = rig.Pool.AllocateBuffer<long>(2, rig.A);
            using DeviceEvent allocated = rig.Device.CreateEvent();
            allocated.Record(rig.A);
            B.WaitFor(allocated);
        }

        public DeviceStream B { get; }

        public DeviceBuffer<long> Block { get; }

        public DeviceBuffer<long> Mine { get; }

        public HostMemory<long> Pinned { get; }

        public void Dispose()
        {
            Block.Dispose();
            Mine.Dispose();
            Pinned.Dispose();
        }
    }
}
