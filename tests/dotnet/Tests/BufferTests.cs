using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class BufferTests
{
    private readonly record struct Rgb(byte R, byte G, byte B);

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Slices_casts_and_leases_keep_the_memory(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DeviceBuffer<int> buffer = rig.Pool.Upload(Count(0, 10));
        DeviceBuffer<int> slice = buffer.Slice(2, 3);
        DeviceBuffer<short> halves = slice.Cast<short>();
        BufferLease lease = buffer.Lease();
        Assert.Throws<ArgumentOutOfRangeException>("length", () => buffer.Slice(8, 3));
        Assert.Throws<ArgumentOutOfRangeException>("start", () => buffer.Slice(-1));
        Assert.Throws<ArgumentException>(slice.Cast<long>);
        Assert.Throws<ArgumentException>("source", () => slice.CopyFrom(Count(0, 4)));
        Assert.Throws<ArgumentException>("destination", () => slice.CopyTo(new int[2]));
        Assert.Equal(CuPoolStatus.Ownership, Assert.Throws<CuPoolException>(() => buffer.Detach()).Status);
        buffer.Dispose();
        slice.Dispose();
        Assert.Throws<ObjectDisposedException>(() => buffer.Pointer);
        Assert.Throws<ObjectDisposedException>(() => buffer.ToArray());
        Assert.Equal("2, 0, 3, 0, 4, 0", halves.Format());
        halves.Dispose();
        Assert.Equal("0, 1, ...", rig.A.Format(lease.Pointer, 10, ElementType.Int32, maxCharacters: 10));
        lease.Dispose();
        Assert.Equal(0, rig.LiveBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Any_element_can_be_the_fill(int ordinal)
    {
        using var rig = new Rig(ordinal);
        Fill((byte)7);
        Fill((Half)1.5);
        Fill(-2.5f);
        Fill(0.0);
        Fill(Math.PI);
        Fill(new Rgb(1, 2, 3));

        void Fill<T>(T value) where T : unmanaged
        {
            using DeviceBuffer<T> buffer = rig.Pool.Upload(new T[1002]);
            using DeviceBuffer<T> middle = buffer.Slice(1, 1000);
            middle.Fill(value);
            Assert.Equal([default, .. Enumerable.Repeat(value, 1000), default], buffer.ToArray());
        }
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Ownership_goes_out_by_detach_and_in_by_wrap(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DevicePointer pointer = Apart(() => rig.Pool.Upload(Count(1, 4), rig.A).Detach());
        int released = 0;
        DeviceBuffer<int>.Wrap(pointer, 4, rig.A, Ownership.Borrowed, () => released++).Dispose();
        CollectAll();
        rig.A.Synchronize();
        Assert.Equal((16, 1), (rig.LiveBytes, released));
        using (DeviceBuffer<int> owned = DeviceBuffer<int>.Wrap(pointer, 4, rig.A, Ownership.Owned))
        {
            Assert.Equal([1, 2, 3, 4], owned.ToArray());
            Assert.Throws<CuPoolException>(() => rig.Pool.Free(pointer));
        }
        Assert.Equal(0, rig.LiveBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Disposing_from_many_threads_frees_once(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DeviceBuffer<int>[] buffers = [.. Enumerable.Range(0, 2000).Select(_ => rig.Pool.AllocateBuffer<int>(1))];
        using var start = new Barrier(4);
        OnThreads(4, thread =>
        {
            start.SignalAndWait();
            foreach (DeviceBuffer<int> buffer in buffers)
            {
                if (thread % 2 == 0)
                    buffer.Dispose();
                else
                    buffer.Dispose(rig.B);
            }
        });
        Assert.Equal((2000, 0), (rig.Pool.GetStatistics().FreeCount, rig.LiveBytes));
    }

    [Fact]
    public void Disposing_on_a_stream_holds_the_memory_until_it_has_passed()
    {
        using var rig = new Rig();
        DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(100, rig.A);
        Hold(rig.B);
        buffer.Dispose(rig.B);
        rig.A.Synchronize();
        Assert.Equal(400, rig.Pool.GetStatistics().QueuedBytes);
        OpenGate();
        rig.B.Synchronize();
        rig.A.Synchronize();
        Assert.Equal(0, rig.Pool.GetStatistics().QueuedBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public async Task A_buffer_outlives_its_device_pool_and_stream(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using DeviceBuffer<int> created = rig.Pool.Upload(Count(0, 5), rig.A);
        using DeviceBuffer<int> standard = rig.Device.Pool.Upload(Count(5, 5));
        rig.Dispose();
        CollectAll();
        int[] values = new int[5];
        await standard.CopyToAsync(values);
        Assert.Equal(Count(0, 10), created.ToArray().Concat(values));
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Forgotten_buffers_are_finalized_after_their_pools_are_disposed(int ordinal)
    {
        using var rig = new Rig(ordinal);
        var blocks = new DevicePointer[8];
        int working = blocks.Length;
        OnThreads(9, thread =>
        {
            while (thread == 8 && Volatile.Read(ref working) > 0)
            {
                GC.Collect();
                Thread.Sleep(1);
            }
            if (thread == 8)
                return;
            try
            {
                using Device device = Device.Open(ordinal);
                using Pool pool = device.CreatePool();
                blocks[thread] = pool.Allocate(1);
                for (int i = 0; i < 500; i++)
                    pool.AllocateBuffer<float>(1000, i % 100 == 0 ? device.CreateStream() : null).Slice(1).Lease();
            }
            finally
            {
                Interlocked.Decrement(ref working);
            }
        });
        CollectAll();
        foreach (DevicePointer block in blocks)
        {
            using Pool pool = block.OpenPool()!;
            pool.Free(block);
            pool.Trim();
            PoolStatistics left = pool.GetStatistics();
            Assert.Equal((501, 0, 0), (left.FreeCount, left.LiveBytes, left.ReservedBytes));
        }
    }

    [Fact]
    public void A_buffer_is_readable_while_another_thread_disposes_its_pool()
    {
        using var rig = new Rig(Host);
        for (int round = 0; round < 1000; round++)
        {
            Pool pool = rig.Device.CreatePool();
            using DeviceBuffer<int> buffer = pool.Upload([round]);
            Parallel.Invoke(pool.Dispose, () =>
            {
                while (!pool.IsDisposed)
                    Assert.Equal([round], buffer.ToArray());
            });
        }
    }

    [Fact]
    public void A_handler_may_end_the_process()
    {
        using var rig = new Rig();
        RunChild("quit");
    }

    [Fact]
    public void Lengths_pass_32_bits()
    {
        using var rig = new Rig();
        const long Length = (4L << 30) + 4096;
        long[] marks = [(1L << 31) - 2, (1L << 32) - 2, Length - 4];
        using DeviceBuffer<byte> copy = rig.Pool.AllocateBuffer<byte>(Length);
        using (DeviceBuffer<byte> buffer = rig.Pool.AllocateBuffer<byte>(Length))
        {
            buffer.Fill(9);
            foreach (long mark in marks)
            {
                using DeviceBuffer<byte> slice = buffer.Slice(mark);
                slice.CopyFrom([1, 2, (byte)(mark >> 28), 4]);
            }
            buffer.CopyTo(copy);
        }
        Assert.Throws<InvalidOperationException>(() => copy.ToArray());
        DevicePointer exported = copy.Detach();
        foreach (long mark in marks)
            Assert.Equal($"9, 1, 2, {mark >> 28}, 4", rig.A.Format(exported + mark - 1, 5, ElementType.UInt8));
        Assert.Equal(Length, exported.GetBlockInfo().Bytes);
        rig.Pool.Free(exported);
        rig.Pool.Trim();
    }

    [Fact]
    public void Exit_with_everything_live_is_silent()
    {
        using var rig = new Rig();
        // A real driver takes a second or two to start in each child.
        int count = string.IsNullOrEmpty(Environment.GetEnvironmentVariable("CUPOOL_DRIVER")) ? 10 : 50;
        Parallel.For(0, count, new ParallelOptions { MaxDegreeOfParallelism = 4 }, run => RunChild(run % 2 == 0 ? "plain" : "late"));
    }
}
