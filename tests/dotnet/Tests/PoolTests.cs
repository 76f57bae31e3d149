using System.Diagnostics.Metrics;
using System.IO.Pipes;
using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class PoolTests
{
    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Options_read_back_and_change(int ordinal)
    {
        var options = new PoolOptions
        {
            Name = "größe",
            Flags = PoolFlags.Direct | PoolFlags.OrdinaryInCapture,
            LimitBytes = 5L << 32,
            SpillBytes = 6,
            HeadroomBytes = 7,
            MaxReservedBytes = 1L << 33,
            ReleaseThreshold = 0,
            MaxQueuedBytes = 9,
        };
        using var rig = new Rig(ordinal, options);
        Assert.Equal(options with { Memory = rig.Pool.Memory }, rig.Pool.Options);
        rig.Pool.Options = rig.Pool.Options with { LimitBytes = null, MaxIdleBytes = 8, HeadroomFraction = 0.25 };
        PoolOptions now = rig.Pool.Options;
        Assert.Equal(1L << 33, now.MaxReservedBytes);
        Assert.Equal((null, 8, 0, 7, 0.25), (now.LimitBytes, now.MaxIdleBytes, now.ReleaseThreshold, now.HeadroomBytes, now.HeadroomFraction));
        Assert.Throws<ArgumentException>(() => rig.Pool.Options = now with { Name = "other" });
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_devices_own_pool_and_stream_go_with_it(int ordinal)
    {
        using var rig = new Rig(ordinal);
        Pool first = rig.Device.Pool;
        first.Dispose();
        Pool pool = rig.Device.Pool;
        DeviceStream stream = rig.Device.Stream;
        Assert.Equal((first.Id, "default", ordinal), (pool.Id, pool.Name, rig.Device.Info.Ordinal));
        Assert.InRange(rig.Device.GetMemory().FreeBytes, 1, rig.Device.Info.TotalBytes);
        rig.Device.Dispose();
        Assert.True(pool.IsDisposed && stream.IsDisposed);
        rig.Pool.Free(rig.Pool.Allocate(1));
        rig.Pool.ResetPeaks();
        Assert.Equal(0, rig.Pool.GetStatistics().PeakLiveBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Managed_memory_is_prefetched_and_advised(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { Memory = MemoryKind.Managed });
        using HostMemory<int> memory = rig.Pool.Rent<int>(MiB, rig.A);
        memory.GetSpan().Fill(4);
        memory.Pointer.Advise(4 * MiB, MemoryAdvice.ReadMostly, ordinal);
        rig.A.Prefetch(memory.Pointer, 4 * MiB, ordinal);
        Assert.Equal("4, 4", rig.A.Format(memory.Pointer, 2, ElementType.Int32));
        Assert.True(rig.Pool.GetAccess(Host));
        Assert.Throws<CuPoolException>(() => rig.Pool.SetAccess(Host, granted: false));
    }

    [Fact]
    public void A_driver_pool_is_wrapped()
    {
        using var rig = new Rig();
        using Pool wrapped = rig.Device.WrapPool(rig.Pool.Native, Ownership.Borrowed);
        wrapped.Free(wrapped.Allocate(1), wrapped.Stream);
        Assert.True(wrapped.Options.Flags.HasFlag(PoolFlags.Direct) && rig.Pool.GetStatistics().ReservedBytes > 0);
    }

    [Fact]
    public void Another_process_writes_a_shared_buffer()
    {
        using var rig = new Rig(options: new PoolOptions { Flags = PoolFlags.Shareable });
        using DeviceBuffer<int> buffer = rig.Pool.Upload([1, 2, 3]);
        var (descriptor, osHandle) = rig.Pool.Export(HandleInheritability.Inheritable);
        using (osHandle)
        {
            Assert.Throws<ArgumentException>(() => rig.Device.ImportPool(descriptor.AsSpan(1), osHandle));
            RunChild("import", $"{osHandle.DangerousGetHandle()}", Convert.ToHexString(descriptor), Convert.ToHexString(buffer.Pointer.Export()));
        }
        Assert.Equal([-1, -2, -3], buffer.ToArray());
    }

    [Theory, InlineData(false), InlineData(true)]
    public void Another_process_holds_a_sent_buffer_until_it_exits(bool expandable)
    {
        using var rig = new Rig(options: new PoolOptions { Flags = PoolFlags.Shareable, Expandable = expandable });
        using DeviceBuffer<int> buffer = rig.Pool.Upload([1, 2, 3]);
        byte[] sent = buffer.Send();
        Assert.Equal(1, rig.Pool.GetStatistics().SentBuffers);
        RunChild("receive", Convert.ToHexString(sent));
        Assert.Equal([-1, -2, -3], buffer.ToArray());
        Assert.True(SpinWait.SpinUntil(() => rig.Pool.GetStatistics().SentBuffers == 0, TimeSpan.FromMinutes(2)));
        Assert.Contains("received already", Assert.ThrowsAny<Exception>(() => rig.A.Receive<int>(sent)).Message);
    }

    [Fact]
    public void A_descriptor_is_withdrawn_when_nobody_can_read_its_channel()
    {
        using var rig = new Rig(options: new PoolOptions { Expandable = true });
        using var pipe = new AnonymousPipeServerStream();
        using DeviceBuffer<int> buffer = rig.Pool.Upload([1, 2, 3]);
        pipe.Write(buffer.Send(pipe));
        Assert.Equal(1, rig.Pool.GetStatistics().SentBuffers);
        pipe.DisposeLocalCopyOfClientHandle();
        Assert.True(SpinWait.SpinUntil(() => rig.Pool.GetStatistics().SentBuffers == 0, TimeSpan.FromMinutes(2)));
        pipe.Dispose();
        Assert.Throws<ObjectDisposedException>(() => buffer.Send(pipe));
    }

    [Fact]
    public void A_descriptor_outlasts_the_senders_end_of_a_named_pipe()
    {
        using var rig = new Rig(options: new PoolOptions { Expandable = true });
        string name = Guid.NewGuid().ToString("N");
        using var server = new NamedPipeServerStream(name);
        using (var client = new NamedPipeClientStream(name))
        using (DeviceBuffer<int> buffer = rig.Pool.Upload([1, 2, 3]))
        {
            client.Connect();
            client.Write(buffer.Send(client));
        }
        server.WaitForConnection();
        var sent = new byte[128];
        server.ReadExactly(sent);
        rig.Pool.Trim();
        using DeviceBuffer<int> received = rig.A.Receive<int>(sent);
        Assert.Equal([1, 2, 3], received.ToArray());
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Statistics_are_instruments_while_the_pool_is_open(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { Name = "measured" });
        using DeviceBuffer<byte> buffer = rig.Pool.AllocateBuffer<byte>(123);
        using Pool second = buffer.Pointer.OpenPool()!;
        var seen = new Dictionary<string, long>();
        using var listener = new MeterListener();
        listener.InstrumentPublished = (instrument, self) =>
        {
            if (instrument.Meter.Name == CuPoolLibrary.MeterName)
                self.EnableMeasurementEvents(instrument);
        };
        listener.SetMeasurementEventCallback<long>((instrument, value, tags, _) =>
        {
            if (tags.ToArray().Contains(new("cupool.pool.name", "measured")))
                seen.Add(instrument.Name, value);
        });
        listener.Start();
        rig.Pool.Dispose();
        listener.RecordObservableInstruments();
        Assert.Equal((123, 1), (seen["cupool.pool.live"], seen["cupool.pool.allocations"]));
        second.Dispose();
        seen.Clear();
        listener.RecordObservableInstruments();
        Assert.Empty(seen);
    }

    [Fact]
    public void The_library_matches_its_package_and_takes_a_cap_on_workers()
    {
        Assert.Equal(typeof(Pool).Assembly.GetName().Version!.ToString(3), CuPoolLibrary.Version.ToString());
        CuPoolLibrary.LimitCopyWorkers(0);
        Assert.Equal(0, CuPoolLibrary.CopyWorkers);
        CuPoolLibrary.LimitCopyWorkers(int.MaxValue);
    }

    [Fact]
    public void A_tensor_librarys_allocator_leaves_its_share_free_and_counts_its_cache_as_room()
    {
        using var rig = new Rig();
        (long free, long total) = rig.Device.GetMemory();
        using var allocator = new DeviceAllocator(rig.Device.Native, memoryRatio: 1024.0 * MiB / free);
        IDeviceMemory first = allocator.Allocate(640 * MiB);
        Assert.ThrowsAny<OutOfMemoryException>(() => allocator.Allocate(640 * MiB));
        // Measured only now, since the failure may have taken back what earlier tests left.
        float before = allocator.GetAllocatedMemoryRatio();
        first.Free();
        Assert.InRange(allocator.Pool.GetStatistics().ReservedBytes, 640 * MiB, 1024 * MiB);
        Assert.InRange((before - allocator.GetAllocatedMemoryRatio()) * total, 576.0 * MiB, 704.0 * MiB);
    }

    [Fact]
    public void Borrowing_a_stream_leaves_a_promise_that_wrapping_it_withdraws()
    {
        using var rig = new Rig();
        nint native = Create(rig.Device.Native);
        DeviceBuffer<int> buffer;
        using (DeviceStream promised = rig.Device.WrapStream(native, Ownership.Borrowed, outlivesPool: true))
            buffer = rig.Pool.AllocateBuffer<int>(1, promised);
        rig.Device.BorrowStream(native).Dispose();
        buffer.Fill(1);
        rig.Device.WrapStream(native, Ownership.Borrowed).Dispose();
        Assert.Equal(CuPoolStatus.Ownership, Assert.Throws<CuPoolException>(() => buffer.Fill(1)).Status);
        buffer.Dispose();
        Cuda.Check(Destroy(native));

        static unsafe nint Create(nint context)
        {
            nint stream;
            Cuda.CurrentContext = context;
            Cuda.Check(((delegate* unmanaged<nint*, uint, int>)Cuda.Find("cuStreamCreate", 2000))(&stream, 1));
            Cuda.CurrentContext = 0;
            return stream;
        }

        static unsafe int Destroy(nint stream) => ((delegate* unmanaged<nint, int>)Cuda.Find("cuStreamDestroy", 4000))(stream);
    }

    [Fact]
    public void Every_status_has_a_name()
    {
        IEnumerable<string> native = typeof(Raw.Native).GetFields().Where(field => field.Name.StartsWith("CUPOOL_ERROR_"))
            .Select(field => $"{field.Name[13..].Replace("_", "")} {field.GetValue(null)}");
        Assert.Equal(native, Enum.GetValues<CuPoolStatus>().Skip(1).Select(status => $"{status.ToString().ToUpperInvariant()} {(int)status}"));
    }

    [Fact]
    public async Task A_tensor_librarys_allocator_needs_no_context_and_outlives_its_own()
    {
        using var rig = new Rig();
        nint context = Cuda.CreateContext(0), unrelated = rig.Device.Native;
        using var allocator = new DeviceAllocator(context);
        Cuda.CurrentContext = context;
        nint kernel = Cuda.LoadCountWrong();
        Cuda.CurrentContext = 0;
        // The large allocation prompts a collection, which must not find earlier tests' pools.
        CollectAll();
        rig.Pool.Trim();
        double before = allocator.GetAllocatedMemoryRatio();
        IDeviceMemory large = allocator.Allocate(2048L * MiB), wrong = allocator.Allocate(4);
        Assert.InRange((allocator.GetAllocatedMemoryRatio() - before) * rig.Device.Info.TotalBytes, 2000.0 * MiB, 2200.0 * MiB);
        allocator.Pool.Stream.Fill((DevicePointer)wrong.Address, 0, 1);

        await Task.WhenAll(Enumerable.Range(0, 40).Select(step => Task.Run(() =>
        {
            nint current = Cuda.CurrentContext = step % 2 == 0 ? 0 : unrelated;
            IDeviceMemory tensor = allocator.Allocate(400);
            allocator.Pool.Stream.Copy<int>((DevicePointer)tensor.Address, Count(step, 100));
            Assert.Equal(current, Cuda.CurrentContext);
            Cuda.CurrentContext = context;
            Cuda.CountWrong(kernel, tensor.Address, 400, step == 7 ? 0 : step, wrong.Address);
            Cuda.CurrentContext = 0;
            for (int i = 0; i < step % 3; i++)
                tensor.Free();
            GC.KeepAlive(tensor);
        })));
        Assert.Equal("100", allocator.Pool.Stream.Format((DevicePointer)wrong.Address, 1, ElementType.Int32));
        CollectAll();
        Assert.Equal(2, allocator.Pool.GetStatistics().LiveBlocks);

        Apart(() => allocator.Allocate(1).Address);
        Cuda.DestroyContext(context);
        CuPoolException lost = Assert.Throws<CuPoolException>(() => allocator.Allocate(1));
        Assert.Equal((CuPoolStatus.DeviceLost, 709), (lost.Status, lost.DriverError));
        large.Free();
        wrong.Free();
        CollectAll();
        Assert.Equal(0, allocator.Pool.GetStatistics().LiveBlocks);
    }
}
