using static CuPool.Tests.Rig;

namespace CuPool.Tests;

/// <summary>What a server meets with default settings.</summary>
public class ServerTests
{
    private static int Collections => GC.CollectionCount(1);

    /// <summary>Takes all but that much of the GPU's memory, as another job would.</summary>
    private static DeviceBuffer<byte> LeaveRoom(Rig rig, long bytes)
    {
        using Pool other = rig.Device.CreatePool(new PoolOptions { Flags = PoolFlags.Direct });
        other.Trim();
        return other.AllocateBuffer<byte>(rig.Device.GetMemory().FreeBytes - bytes);
    }

    private static unsafe bool AnotherLibraryGets(Rig rig, long bytes)
    {
        ulong address;
        Cuda.CurrentContext = rig.Device.Native;
        bool got = ((delegate* unmanaged<ulong*, nuint, int>)Cuda.Find("cuMemAlloc", 3020))(&address, (nuint)bytes) == 0;
        if (got)
            Cuda.Check(((delegate* unmanaged<ulong, int>)Cuda.Find("cuMemFree", 3020))(address));
        Cuda.CurrentContext = 0;
        return got;
    }

    [Theory, InlineData(false, 10), InlineData(true, 10), InlineData(false, 1)]
    public void Forgotten_buffers_stay_a_small_part_of_the_room_with_no_full_collection(bool expandable, int oneIn)
    {
        using var rig = new Rig(options: new PoolOptions { Expandable = expandable });
        using DeviceBuffer<byte> ballast = LeaveRoom(rig, 8192L * MiB);
        int full = GC.CollectionCount(2);
        for (int request = 0; request < 1000 * oneIn; request++)
            Serve(forgets: request % oneIn == 0);
        Assert.InRange(rig.Pool.GetStatistics().PeakReservedBytes, 0, 2048L * MiB);
        Assert.Equal(full, GC.CollectionCount(2));

        void Serve(bool forgets)
        {
            using DeviceStream stream = rig.Device.RentStream();
            using DeviceBuffer<byte> kept = rig.Pool.AllocateBuffer<byte>(8 * MiB, stream);
            DeviceBuffer<byte> other = rig.Pool.AllocateBuffer<byte>(24 * MiB, stream);
            // A forgotten slice holds all of its block.
            if (forgets)
                other.Slice(1);
            other.Dispose();
        }
    }

    [Theory, InlineData(1), InlineData(8)]
    public void A_program_that_disposes_its_buffers_meets_ever_fewer_collections(int threads)
    {
        using var rig = new Rig(options: new PoolOptions { LimitBytes = 4096L * MiB });
        int before = Collections;
        OnThreads(threads, _ =>
        {
            using DeviceStream stream = rig.Device.RentStream();
            var buffers = new DeviceBuffer<byte>[48 / threads];
            for (int step = 0; step < 300; step++)
            {
                for (int i = 0; i < buffers.Length; i++)
                    buffers[i] = rig.Pool.AllocateBuffer<byte>(64 * MiB, stream);
                Array.ForEach(buffers, buffer => buffer.Dispose());
            }
        });
        Assert.InRange(Collections - before, 0, 20);
    }

    [Fact]
    public void A_program_that_disposes_a_few_buffers_at_a_time_meets_none()
    {
        using var rig = new Rig();
        int before = Collections;
        for (int i = 0; i < 2000; i++)
            rig.Pool.AllocateBuffer<byte>(64 * MiB, rig.A).Dispose();
        Assert.Equal(before, Collections);
    }

    private sealed class RawOwner(Pool pool, DevicePointer pointer)
    {
        ~RawOwner() => pool.Free(pointer);
    }

    [Theory, InlineData(false), InlineData(true)]
    public void Garbage_stays_small_after_an_earlier_peak(bool raw)
    {
        using var rig = new Rig(options: new PoolOptions { LimitBytes = 1024 * MiB });
        Enumerable.Range(0, 110).Select(_ => rig.Pool.AllocateBuffer<byte>(8 * MiB)).ToList().ForEach(buffer => buffer.Dispose());
        rig.Pool.ResetPeaks();
        for (int i = 0; i < 1000; i++)
            Apart(() => raw ? new RawOwner(rig.Pool, rig.Pool.Allocate(8 * MiB)) is null : rig.Pool.AllocateBuffer<byte>(8 * MiB) is null);
        Assert.InRange(rig.Pool.GetStatistics().PeakLiveBytes, 0, 320 * MiB);
        CollectAll();
    }

    [Fact]
    public async Task A_release_callback_that_waits_for_a_lock_holds_up_no_task_and_no_wait()
    {
        using var rig = new Rig();
        using SemaphoreSlim began = new(0), gate = new(0);
        using DeviceBuffer<int> memory = rig.Pool.AllocateBuffer<int>(1, rig.B);
        Hold(rig.A);
        DeviceBuffer<int>.Wrap(memory.Pointer, 1, rig.A, Ownership.Borrowed, () =>
        {
            began.Release();
            gate.Wait();
        }).Dispose();
        Task passed = rig.A.SynchronizeAsync();
        OpenGate();
        await began.WaitAsync();
        await Task.WhenAll(passed, Task.Run(rig.B.Synchronize)).WaitAsync(TimeSpan.FromSeconds(30));
        gate.Release();
    }

    [Fact]
    public void Without_CollectOnPressure_garbage_stays()
    {
        using var rig = new Rig(options: new PoolOptions { LimitBytes = 1024 * MiB });
        rig.Pool.CollectOnPressure = false;
        for (int i = 0; i < 60; i++)
            rig.Pool.AllocateBuffer<byte>(16 * MiB);
        Assert.Equal(960 * MiB, rig.LiveBytes);
    }

    [Fact]
    public void Making_a_stream_on_a_GPU_that_is_full_of_garbage_collects_it()
    {
        Simulator.Require();
        using var rig = new Rig();
        Apart(() => rig.Pool.AllocateBuffer<byte>(64 * MiB).Length);
        Simulator.Before("cuStreamCreate", RefuseWhileFull);
        rig.Device.CreateStream().Dispose();
        Assert.Equal(0, rig.Pool.GetStatistics().ReservedBytes);

        void RefuseWhileFull()
        {
            if (rig.LiveBytes == 0)
                return;
            Simulator.RunOut("cuStreamCreate");
            Simulator.Before("cuStreamCreate", RefuseWhileFull);
        }
    }

    [Theory, InlineData("idle"), InlineData("busy"), InlineData("download"), InlineData("upload"), InlineData("return")]
    public async Task After_any_wait_another_library_can_have_the_idle_memory(string way)
    {
        using var rig = new Rig();
        Assert.SkipWhen(rig.Pool.Native == 0, "The pool is expandable.");
        using DeviceBuffer<byte> ballast = LeaveRoom(rig, 4096L * MiB);
        using DeviceStream stream = rig.Device.RentStream(nonBlocking: true);
        using DeviceBuffer<int> small = rig.Pool.Upload([1], stream);
        rig.Pool.AllocateBuffer<byte>(3072L * MiB, stream).Dispose();
        if (way is "idle" or "return")
            WaitNatively(stream);
        else
            Hold(stream);
        Task wait = way switch
        {
            "download" => small.ToArrayAsync(),
            "upload" => small.CopyFromAsync(new int[1]),
            "return" => Task.Run(stream.Dispose),
            _ => stream.SynchronizeAsync(),
        };
        OpenGate();
        await wait;
        Assert.True(AnotherLibraryGets(rig, 3072L * MiB));

        static unsafe void WaitNatively(DeviceStream stream) =>
            Cuda.Check(((delegate* unmanaged<nint, int>)Cuda.Find("cuStreamSynchronize", 2000))(stream.Native));
    }

    [Fact]
    public void A_tensor_librarys_allocator_fits_on_a_GPU_that_is_mostly_anothers()
    {
        using var rig = new Rig();
        using DeviceBuffer<byte> ballast = LeaveRoom(rig, 1024 * MiB);
        using var allocator = new DeviceAllocator(rig.Device.Native);
        allocator.Allocate(896 * MiB).Free();
        Assert.ThrowsAny<OutOfMemoryException>(() => allocator.Allocate(1000 * MiB));
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_rented_stream_goes_to_one_renter_at_a_time(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DeviceStream first = rig.Device.RentStream();
        using DeviceStream second = rig.Device.RentStream();
        using DeviceBuffer<int> result = rig.Pool.Upload([7], first);
        long id = first.Id;
        first.Dispose();
        first.Dispose();
        using DeviceStream ofAnotherKind = rig.Device.RentStream(nonBlocking: true), again = rig.Device.RentStream(), third = rig.Device.RentStream();
        Assert.Equal(id, again.Id);
        Assert.DoesNotContain(id, new[] { second.Id, ofAnotherKind.Id, third.Id });
        Assert.Throws<ObjectDisposedException>(first.Synchronize);
        Assert.Equal([7], result.ToArray());
    }

    [Fact]
    public void Rented_streams_end_with_their_device_and_a_return_never_waits()
    {
        Simulator.Require();
        using var rig = new Rig();
        Device device = Device.Open(0);
        DeviceStream idle = device.RentStream(nonBlocking: true), late = device.RentStream(nonBlocking: true);
        Hold(idle);
        idle.Dispose();
        OpenGate();
        long destroyed = Simulator.Calls("cuStreamDestroy");
        device.Dispose();
        late.Dispose();
        Assert.Throws<ObjectDisposedException>(() => device.RentStream(nonBlocking: true));
        rig.Pool.Trim();
        Assert.Equal(destroyed + 2, Simulator.Calls("cuStreamDestroy"));
    }

    [Theory, InlineData(0), InlineData(1024), InlineData(1000 * 1024), InlineData(4 * MiB)]
    public async Task Many_clients_each_get_their_own_values_back(int length)
    {
        using var rig = new Rig();
        await Task.WhenAll(Enumerable.Range(0, 6).Select(client => Task.Run(async () =>
        {
            for (int request = 0; request < 3; request++)
            {
                using DeviceStream stream = rig.Device.RentStream();
                int[] values = Count(client * 100 + request, length);
                using DeviceBuffer<int> buffer = await rig.Pool.UploadAsync(values, stream);
                int[] received = await buffer.ToArrayAsync();
                Assert.True(values.AsSpan().SequenceEqual(received));
            }
        })));
        Assert.Equal((0, 0), (rig.LiveBytes, rig.Device.PinnedPool.GetStatistics().LiveBytes));
    }

    [Fact]
    public async Task A_large_copy_does_not_queue_behind_the_staging_of_another_stream()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> first = rig.Pool.Upload(Count(0, 4 * MiB), rig.A), second = rig.Pool.Upload(Count(1, 4 * MiB), rig.B);
        Hold(rig.A);
        Hold(rig.B);
        Task<int[]> staged = first.ToArrayAsync();
        Assert.Equal(0, rig.Device.PinnedPool.GetStatistics().LiveBytes);
        Task<int[]> bounced = second.ToArrayAsync();
        Assert.Equal(second.ByteLength, rig.Device.PinnedPool.GetStatistics().LiveBytes);
        OpenGate();
        Assert.Equal((4 * MiB - 1, 4 * MiB), ((await staged)[^1], (await bounced)[^1]));
    }
}
