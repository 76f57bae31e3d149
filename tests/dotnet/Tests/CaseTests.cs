using Microsoft.Win32.SafeHandles;
using static CuPool.Tests.Rig;

namespace CuPool.Tests;

/// <summary>Known ways in which GPU allocators fail, where .NET's own objects and threads have a part.</summary>
public class CaseTests
{
    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Every_order_of_disposal_is_right(int ordinal)
    {
        using var rig = new Rig(ordinal);
        for (int order = 0; order < 120; order++)
        {
            Device device = Device.Open(ordinal);
            Pool pool = order % 2 == 0 ? device.CreatePool() : device.Pool;
            DeviceStream stream = order % 3 == 0 ? device.Stream : device.CreateStream();
            DeviceBuffer<int> buffer = pool.Upload([0, order], stream), view = buffer.Slice(1);
            DevicePointer pointer = buffer.Pointer;
            List<CuPoolObject> live = [device, pool, stream, buffer, view];
            for (int choice = order; live.Count > 0; choice /= live.Count + 1)
            {
                CuPoolObject next = live[choice % live.Count];
                live.RemoveAt(choice % live.Count);
                next.Dispose();
                Assert.All(live.OfType<DeviceBuffer<int>>(), reader => Assert.Equal(order, reader.ToArray()[^1]));
            }
            Assert.Throws<ArgumentException>(() => pointer.GetBlockInfo());
        }
    }

    [Theory, InlineData(0), InlineData(1), InlineData(2)]
    public void The_finalizer_thread_leaves_every_capture_clean(int mode)
    {
        using var rig = new Rig();
        using DeviceBuffer<int> target = rig.Pool.AllocateBuffer<int>(1, rig.A);
        for (int round = 0; round < 10; round++)
        {
            var older = new List<CuPoolObject>();
            Apart(() =>
            {
                older.AddRange([rig.Pool.AllocateBuffer<int>(100, rig.A), rig.Device.CreateEvent(),
                    rig.Device.CreatePool().AllocateBuffer<int>(100, rig.Device.CreateStream())]);
                return older.Count;
            });
            Assert.Equal(1, NodesOf(rig, rig.A.Native, mode, () =>
            {
                target.Fill(round, mode: CopyMode.Async);
                older.Clear();
                CollectAll();
            }));
            rig.A.Flush();
            Assert.Equal(4, rig.LiveBytes);
        }
    }

    [Fact]
    public unsafe void Buffers_are_finalized_after_their_borrowed_stream_has_died()
    {
        using var rig = new Rig();
        var destroy = (delegate* unmanaged<nint, int>)Cuda.Find("cuStreamDestroy", 4000);
        nint dead = CreateStream(rig);
        var forgotten = new List<DeviceBuffer<int>>();
        Apart(() =>
        {
            forgotten.Add(rig.Pool.Upload(Count(0, 1000), rig.Device.WrapStream(dead, Ownership.Borrowed)));
            return forgotten.Count;
        });
        Cuda.Check(destroy(dead));
        var fresh = new List<nint>();
        while (!fresh.Contains(dead) && fresh.Count < 256)
            fresh.Add(CreateStream(rig));
        // Whatever was sent to the dead stream would be a node of its successor's graph.
        Assert.Equal(0, NodesOf(rig, fresh[^1], 0, () =>
        {
            forgotten.Clear();
            CollectAll();
        }));
        foreach (nint stream in fresh)
            Cuda.Check(destroy(stream));
        rig.Pool.Trim();
        Assert.Equal(0, rig.Pool.GetStatistics().ReservedBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_handler_frees_reads_statistics_and_waits_for_a_thread_that_frees(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { LimitBytes = 200 });
        DeviceBuffer<byte> first = rig.Pool.AllocateBuffer<byte>(100), second = rig.Pool.AllocateBuffer<byte>(100);
        var seen = new List<long>();
        rig.Pool.Pressure += (_, _) =>
        {
            first.Dispose();
            seen.Add(rig.LiveBytes);
            OnThreads(1, _ => second.Dispose());
        };
        rig.Pool.Free(rig.Pool.Allocate(200));
        Assert.Equal([100], seen);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Threads_that_fail_at_once_each_get_their_own_message(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using var line = new Barrier(2);
        int right = 0;
        OnThreads(2, thread =>
        {
            long bytes = (1L << 62) + thread;
            for (int round = 0; round < 200; round++)
            {
                line.SignalAndWait();
                if (Record.Exception(() => rig.Pool.Allocate(bytes))?.Message.Contains($"{bytes}") == true)
                    Interlocked.Increment(ref right);
            }
        });
        Assert.Equal(400, right);
    }

    [Fact]
    public void Markers_past_4_GiB_survive_an_export()
    {
        using var rig = new Rig(options: new PoolOptions { Flags = PoolFlags.Shareable });
        const long Length = (4L << 30) + 4096;
        long[] marks = [(1L << 31) - 2, (1L << 32) - 2, Length - 4];
        using DeviceBuffer<byte> buffer = rig.Pool.AllocateBuffer<byte>(Length, rig.A);
        foreach (long mark in marks)
            rig.A.Copy<byte>(buffer.Pointer + mark, [1, 2, (byte)(mark >> 28), 4]);
        (byte[] descriptor, SafeFileHandle file) = rig.Pool.Export();
        using (file)
        using (Pool pool = rig.Device.ImportPool(descriptor, file))
        using (DeviceBuffer<byte> imported = pool.ImportBuffer<byte>(buffer.Pointer.Export(), rig.B))
        {
            Assert.Equal(Length, imported.Length);
            foreach (long mark in marks)
                Assert.Equal($"1, 2, {mark >> 28}, 4", rig.B.Format(imported.Pointer + mark, 4, ElementType.UInt8));
        }
        rig.B.Synchronize();
    }

    [Fact]
    public void Bad_descriptors_are_refused()
    {
        using var rig = new Rig(options: new PoolOptions { Flags = PoolFlags.Shareable });
        (byte[] good, SafeFileHandle file) = rig.Pool.Export();
        using (file)
        {
            for (int at = 0; at < good.Length; at++)
            {
                byte[] garbled = [.. good];
                garbled[at] ^= 1;
                foreach (byte[] bad in new[] { good[..at], garbled })
                    Assert.Contains("descriptor is", Assert.ThrowsAny<Exception>(() => rig.Device.ImportPool(bad, file)).Message);
            }
        }
        // A reference that a refusal had kept would hold the file open.
        Assert.True(file.IsClosed);
    }

    private static unsafe nint CreateStream(Rig rig)
    {
        nint stream;
        Cuda.CurrentContext = rig.Device.Native;
        Cuda.Check(((delegate* unmanaged<nint*, uint, int>)Cuda.Find("cuStreamCreate", 2000))(&stream, 1));
        Cuda.CurrentContext = 0;
        return stream;
    }

    /// <summary>Runs work during a capture, which must stay valid, and counts the graph's nodes.</summary>
    private static unsafe int NodesOf(Rig rig, nint stream, int mode, Action work)
    {
        nint graph;
        nuint nodes = 0;
        Cuda.CurrentContext = rig.Device.Native;
        Cuda.Check(((delegate* unmanaged<nint, int, int>)Cuda.Find("cuStreamBeginCapture", 10010))(stream, mode));
        work();
        Cuda.Check(((delegate* unmanaged<nint, nint*, int>)Cuda.Find("cuStreamEndCapture", 10000))(stream, &graph));
        Cuda.Check(((delegate* unmanaged<nint, nint, nuint*, int>)Cuda.Find("cuGraphGetNodes", 10000))(graph, 0, &nodes));
        Cuda.Check(((delegate* unmanaged<nint, int>)Cuda.Find("cuGraphDestroy", 10000))(graph));
        Cuda.CurrentContext = 0;
        return (int)nodes;
    }
}
