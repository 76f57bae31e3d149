using System.Runtime.CompilerServices;
using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class AsyncTests
{
    [Fact]
    public async Task Calls_on_a_held_stream_return_at_once_and_run_in_order()
    {
        using var rig = new Rig();
        int[] sent = Count(0, 10 * MiB), received = new int[sent.Length];
        DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(sent.Length, rig.A);
        Hold(rig.A);
        Task[] tasks = [buffer.CopyFromAsync(sent), buffer.CopyToAsync(received), rig.A.SynchronizeAsync()];
        buffer.Fill(0, mode: CopyMode.Async);
        buffer.Dispose();
        await rig.B.SynchronizeAsync();
        Assert.DoesNotContain(tasks, task => task.IsCompleted);
        OpenGate();
        await Task.WhenAll(tasks);
        Assert.True(sent.AsSpan().SequenceEqual(received));
    }

    [Theory, InlineData(0, 0), InlineData(1, 1), InlineData(63, 16383), InlineData(17, MiB + 5)]
    public async Task A_large_bounced_copy_arrives_whole_at_any_offset(int offset, int more)
    {
        using var rig = new Rig();
        byte[] sent = new byte[offset + 2 * MiB + more], received = new byte[sent.Length + 1];
        new Random(more).NextBytes(sent.AsSpan(offset));
        using DeviceBuffer<byte> buffer = await rig.Pool.UploadAsync<byte>(sent.AsMemory(offset), rig.A);
        await buffer.CopyToAsync(received.AsMemory(offset));
        Assert.True(sent.AsSpan().SequenceEqual(received.AsSpan(..^1)) && received[^1] == 0);
    }

    [Theory, InlineData(CopyMode.Wait), InlineData(CopyMode.Async)]
    public async Task A_copy_between_buffers_follows_the_destinations_stream(CopyMode mode)
    {
        using var rig = new Rig();
        using DeviceBuffer<int> source = rig.Pool.Upload([7], rig.A), destination = rig.Pool.Upload([0], rig.B);
        source.CopyTo(destination);
        Hold(rig.B);
        destination.Fill(1, mode: CopyMode.Async);
        Task copy = Task.Run(() => source.CopyTo(destination, mode: mode));
        await Task.Delay(50);
        rig.A.Query();
        OpenGate();
        await copy;
        rig.A.Synchronize();
        Assert.Equal([7], destination.ToArray());
    }

    [Fact]
    public async Task The_destinations_stream_follows_a_copy_between_buffers()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> source = rig.Pool.Upload([7], rig.A), destination = rig.Pool.Upload([0], rig.B);
        await destination.ToArrayAsync();
        Hold(rig.A);
        source.CopyTo(destination, mode: CopyMode.Async);
        Task<int[]> read = destination.ToArrayAsync();
        await Task.Delay(50);
        OpenGate();
        Assert.Equal(7, Assert.Single(await read));
    }

    [Fact]
    public void A_copy_to_another_streams_buffer_can_be_captured()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> source = rig.Pool.Upload([7], rig.A), destination = rig.Pool.Upload([0], rig.B);
        using var graph = new Graph(rig, () => source.CopyTo(destination, mode: CopyMode.Async));
        Assert.Equal(1, graph.Nodes);
    }

    [Fact]
    public async Task A_download_is_in_its_array_once_its_stream_is_seen_to_finish()
    {
        using var rig = new Rig();
        using DeviceBuffer<double> buffer = rig.Pool.AllocateBuffer<double>(MiB / 4, rig.A);
        double[] received = new double[buffer.Length];
        for (int round = 1; round <= 20; round++)
        {
            Hold(rig.A);
            buffer.Fill(round + 0.1, mode: CopyMode.Async);
            Task copy = rig.A.CopyAsync<double>(received, buffer.Pointer);
            OpenGate();
            if (round % 2 == 0)
                rig.A.Synchronize();
            else
                await rig.A.SynchronizeAsync();
            Assert.True(copy.IsCompleted && received[^1] == round + 0.1);
        }
    }

    [Fact]
    public void Tasks_end_though_the_thread_pool_waits_for_them()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> buffer = rig.Pool.Upload([7], rig.A);
        int[] received = new int[200];
        Parallel.For(0, received.Length, i => buffer.CopyToAsync(received.AsMemory(i)).Wait());
        Assert.Equal(7 * received.Length, received.Sum());
    }

    [Fact]
    public async Task No_thread_waits_for_a_call()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> buffer = rig.Pool.Upload([7], rig.A);
        int[] received = new int[500];
        await buffer.CopyToAsync(received);
        int threads = Directory.GetDirectories("/proc/self/task").Length;
        Hold(rig.A);
        Task[] tasks = [.. Enumerable.Range(0, received.Length).Select(i => buffer.CopyToAsync(received.AsMemory(i)))];
        await Task.Delay(100);
        Assert.InRange(Directory.GetDirectories("/proc/self/task").Length, 1, threads + 10);
        Assert.InRange(ThreadPool.PendingWorkItemCount, 0, 10);
        OpenGate();
        await Task.WhenAll(tasks);
        Assert.All(received, value => Assert.Equal(7, value));
    }

    [Theory, InlineData(100), InlineData(2 * MiB)]
    public async Task A_dropped_array_arrives_intact_and_is_then_let_go(int length)
    {
        using var rig = new Rig();
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(length, rig.A);
        using Scope scope = rig.Pool.CreateScope(stream: rig.A);
        Hold(rig.A);
        (Task copy, WeakReference array, DevicePointer member) = Apart(() =>
        {
            int[] temporary = Count(5, length);
            return (buffer.CopyFromAsync(temporary), new WeakReference(temporary), scope.Upload(Count(8, 2)));
        });
        CollectAll();
        for (int i = 0; i < 20; i++)
            Array.Fill(new int[length], -1);
        OpenGate();
        await copy;
        Assert.Equal(Count(5, length), buffer.ToArray());
        Assert.Equal("8, 9", rig.A.Format(member, 2, ElementType.Int32));
        await Task.Delay(50);
        CollectAll();
        Assert.False(array.IsAlive);
    }

    [Fact]
    public async Task A_waiting_upload_survives_a_compaction_behind_a_held_stream()
    {
        using var rig = new Rig();
        Hold(rig.A);
        Task<DeviceBuffer<int>> upload = Task.Run(() => rig.Pool.Upload(Count(5, 1000), rig.A));
        await Task.Delay(50);
        CollectAll();
        Assert.False(upload.IsCompleted);
        OpenGate();
        using DeviceBuffer<int> buffer = await upload;
        Assert.Equal(Count(5, 1000), buffer.ToArray(rig.B));
    }

    [Fact]
    public async Task Pinned_memory_outlasts_a_forgotten_or_disposed_owner()
    {
        using var rig = new Rig(options: new PoolOptions { Memory = MemoryKind.Pinned });
        Assert.Throws<InvalidOperationException>(() => rig.Device.Pool.Rent<int>(1));
        using DeviceBuffer<int> buffer = rig.Device.Pool.AllocateBuffer<int>(100, rig.A);
        HostMemory<int> owner = rig.Pool.Rent<int>(100, rig.A);
        Memory<int> memory = owner.Memory;
        Count(1, 100).CopyTo(memory);
        Hold(rig.A);
        Task copy = buffer.CopyFromAsync(memory);
        System.Buffers.MemoryHandle pin = memory.Pin(), twin = pin;
        pin.Dispose();
        twin.Dispose();
        owner.Dispose();
        owner.Dispose();
        Assert.Throws<ObjectDisposedException>(() => memory.Span.Length);
        Assert.Equal(400, rig.LiveBytes);
        OpenGate();
        await copy;
        Assert.Equal(0, rig.LiveBytes);
        UseOnlyASpan();

        void UseOnlyASpan()
        {
            Span<int> span = Forget();
            CollectAll();
            buffer.CopyTo(span);
            Assert.Equal((400, 100), (rig.LiveBytes, span[99]));
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        Span<int> Forget() => rig.Pool.Rent<int>(100).Memory.Span;
    }

    [Fact]
    public void A_registered_array_is_pinned_until_its_buffer_has_been_collected()
    {
        using var rig = new Rig();
        bool released = false;
        WeakReference array = Apart(() =>
        {
            int[] values = new int[MiB];
            DeviceBuffer<int> registered = DeviceBuffer<int>.Register(values, rig.A, () => released = true);
            registered.Fill(3);
            Assert.Equal((3, MemoryKind.Pinned), (values[^1], registered.Pointer.GetBlockInfo().Memory));
            return new WeakReference(values);
        });
        CollectAll();
        Assert.True(array.IsAlive && !released);
        rig.A.Synchronize();
        CollectAll();
        Assert.True(!array.IsAlive && released);
    }

    [Fact]
    public void A_capture_refuses_and_stays_valid()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(1, rig.A);
        using var graph = new Graph(rig, () =>
        {
            Assert.Equal(CuPoolStatus.Capture, Assert.Throws<CuPoolException>(() => { _ = buffer.CopyFromAsync(new int[1]); }).Status);
            Assert.Equal(CuPoolStatus.Capture, Assert.Throws<CuPoolException>(() => { _ = rig.A.SynchronizeAsync(); }).Status);
        });
        Assert.Equal(0, graph.Nodes);
    }

    [Fact]
    public void A_fault_fails_the_tasks_behind_it()
    {
        using var rig = new Rig();
        RunChild("fault");
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public async Task Small_copies_go_both_ways_with_pinned_memory_or_without(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(3, rig.A);
        using HostMemory<int> pinned = rig.Device.PinnedPool.Rent<int>(4);
        int[] received = [0, 0, 0, -1];
        await Task.WhenAll(buffer.CopyFromAsync(Count(1, 3)), buffer.CopyToAsync(pinned.Memory[1..]));
        await Task.WhenAll(buffer.CopyFromAsync(pinned.Memory[2..]), buffer.CopyToAsync(received));
        Assert.Equal([2, 3, 3, -1], received);
        Assert.Equal(16, rig.Device.PinnedPool.GetStatistics().LiveBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public async Task Scopes_close_in_any_order_and_after_an_await(int ordinal)
    {
        using var rig = new Rig(ordinal);
        Scope outer = rig.Pool.CreateScope("outer", rig.A);
        DevicePointer raw = outer.Detach(outer.Upload(Count(1, 2)));
        DeviceBuffer<int> kept;
        using (Scope inner = rig.Pool.CreateScope("inner", rig.A))
        {
            DevicePointer[] parts = inner.UploadBatch<int>([Count(3, 2), Count(5, 1)]);
            DevicePointer joined = inner.Allocate(12);
            inner.Free(inner.Allocate(1));
            Assert.Contains("scope \"outer\"", Assert.Throws<ArgumentException>(() => outer.Free(joined)).Message);
            outer.Allocate(1000);
            outer.Dispose();
            rig.A.CopyBatch([joined, joined + 8], parts, [8, 4], CopyMode.Async);
            await inner.SynchronizeAsync();
            await Task.Yield();
            kept = inner.DetachBuffer<int>(joined);
            await Task.Factory.StartNew(inner.Dispose, TaskCreationOptions.LongRunning);
        }
        Assert.Equal(20, rig.LiveBytes);
        Assert.Equal("1, 2, 3, 4, 5", $"{rig.A.Format(raw, 2, ElementType.Int32)}, {kept.Format()}");
        kept.Dispose();
        rig.Pool.Free(raw);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_scope_carves_from_a_workspace(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using DeviceBuffer<byte> workspace = rig.Pool.AllocateBuffer<byte>(512);
        using (Scope scope = rig.Pool.CreateScope("conv", workspace: workspace))
        {
            Assert.Equal(workspace.Pointer, scope.Allocate(300));
            Assert.Contains("conv", Assert.Throws<DeviceOutOfMemoryException>(() => scope.Allocate(1)).Message);
            scope.Synchronize();
        }
        using Scope roomy = rig.Pool.CreateScope(workspace: workspace, overflowToPool: true);
        Assert.True(roomy.Allocate(1000).GetBlockInfo().IsInScope);
    }

    [Fact]
    public void Events_order_streams()
    {
        using var rig = new Rig();
        using DeviceEvent own = rig.Device.CreateEvent();
        using DeviceEvent wrapped = rig.Device.WrapEvent(own.Native, Ownership.Borrowed);
        using DeviceStream same = rig.Device.WrapStream(rig.B.Native, Ownership.Borrowed, outlivesPool: true);
        Hold(rig.A);
        own.Record(rig.A);
        same.WaitFor(own);
        same.Flush();
        Assert.False(wrapped.Query() || rig.B.Query());
        OpenGate();
        wrapped.Synchronize();
        rig.B.Synchronize();
        Assert.True(own.Query() && same.Query());
    }
}
