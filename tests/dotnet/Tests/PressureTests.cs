using System.Buffers;
using System.Runtime.InteropServices;
using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class PressureTests
{
    private sealed class OnFinalize(Action action)
    {
        ~OnFinalize() => action();
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Forgotten_buffers_are_collected_at_the_limit(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { LimitBytes = 256 * MiB });
        for (int i = 0; i < 10_000; i++)
            rig.Pool.AllocateBuffer<byte>(16 * MiB);
        OnThreads(4, _ =>
        {
            for (int i = 0; i < 250; i++)
                rig.Pool.AllocateBuffer<byte>(16 * MiB);
        });
        Assert.Equal(11_000, rig.Pool.GetStatistics().AllocationCount);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Collecting_can_be_turned_off_for_every_object_of_a_pool(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { LimitBytes = 100, Name = "small" });
        CollectAll();
        DevicePointer forgotten = Apart(() => rig.Pool.AllocateBuffer<byte>(100).Pointer);
        using (Pool other = forgotten.OpenPool()!)
            other.CollectOnPressure = false;
        Assert.Contains("\"small\"", Assert.Throws<DeviceOutOfMemoryException>(() => rig.Pool.Allocate(1)).Message);
        rig.Pool.CollectOnPressure = true;
        rig.Pool.Free(rig.Pool.Allocate(1));
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_failure_with_no_garbage_costs_one_collection(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { LimitBytes = 1 });
        using DeviceBuffer<byte> all = rig.Pool.AllocateBuffer<byte>(1);
        // This pool has a finalizer that runs after every full collection.
        ArrayPool<Guid>.Shared.Return(ArrayPool<Guid>.Shared.Rent(1));
        CollectAll();
        int[] collections = new int[9];
        for (int i = 0; i < collections.Length; i++)
        {
            int before = GC.CollectionCount(GC.MaxGeneration);
            Assert.Throws<DeviceOutOfMemoryException>(() => rig.Pool.Allocate(1));
            collections[i] = GC.CollectionCount(GC.MaxGeneration) - before;
        }
        // The first failure has yet to learn of that finalizer, and the test runner's threads make garbage too.
        Assert.InRange(collections.Count(count => count == 1), 6, 8);
    }

    [Theory, InlineData(1), InlineData(2)]
    public void A_buffer_that_only_finalizers_let_go_is_found(int depth)
    {
        using var rig = new Rig(Host, new PoolOptions { LimitBytes = 1 });
        using (rig.Pool.AllocateBuffer<byte>(1))
            Assert.Throws<DeviceOutOfMemoryException>(() => rig.Pool.Allocate(1));
        for (int i = 0; i < 5; i++)
        {
            Apart(() => Chain(depth).GetHashCode());
            rig.Pool.Free(rig.Pool.Allocate(1));
        }
        Assert.Equal(0, rig.LiveBytes);

        object Chain(int links) => links == 0 ? rig.Pool.AllocateBuffer<byte>(1) : new OnFinalize(GCHandle.Alloc(Chain(links - 1)).Free);
    }

    [Fact]
    public void What_a_handler_drops_in_a_later_round_is_collected()
    {
        using var rig = new Rig(Host, new PoolOptions { LimitBytes = 1 });
        List<object> cache = Apart(() => new List<object> { rig.Pool.AllocateBuffer<byte>(1) });
        rig.Pool.Pressure += (_, shortage) => cache.RemoveAll(_ => shortage.Round == 2);
        rig.Pool.Free(rig.Pool.Allocate(1));
        Assert.Empty(cache);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Trying_the_cache_neither_grows_the_pool_nor_raises_pressure(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { LimitBytes = 100 });
        int raised = 0;
        rig.Pool.Pressure += (_, _) => raised++;
        Assert.False(rig.Pool.TryAllocateCached(100, out DevicePointer pointer, rig.A));
        Assert.Equal(0, rig.Pool.GetStatistics().ReservedBytes);
        rig.Pool.Free(rig.Pool.Allocate(100, rig.A));
        Assert.True(rig.Pool.TryAllocateCached(100, out pointer, rig.A));
        Assert.Equal((ordinal, rig.Pool.Memory), pointer.Locate());
        Assert.False(rig.Pool.TryAllocateCached(1, out _, rig.A));
        Assert.True(rig.Pool.TryAllocateCached(0, out DevicePointer none, rig.A) && none.IsNull);
        Assert.Equal(0, raised);
        rig.Pool.Free(pointer);
    }

    [Fact]
    public void An_allocation_that_has_to_trim_is_counted()
    {
        using var rig = new Rig();
        rig.Pool.Options = new PoolOptions { HeadroomBytes = rig.Device.GetMemory().FreeBytes - (1024 * MiB) };
        using (Pool other = rig.Device.CreatePool())
        {
            other.Free(other.Allocate(768 * MiB, rig.B));
            Assert.Equal(0, rig.Pool.GetStatistics().RetryCount);
            rig.Pool.Free(rig.Pool.Allocate(768 * MiB, rig.A));
        }
        Assert.Equal(1, rig.Pool.GetStatistics().RetryCount);
    }

    [Fact]
    public void A_finalizer_that_runs_short_gets_an_exception()
    {
        using var rig = new Rig(Host, new PoolOptions { LimitBytes = 1 });
        using DeviceBuffer<byte> all = rig.Pool.AllocateBuffer<byte>(1);
        Exception? failure = null;
        Apart(() => new OnFinalize(() => failure = Record.Exception(() => rig.Pool.Allocate(1))).GetHashCode());
        CollectAll();
        Assert.IsType<DeviceOutOfMemoryException>(failure);
    }

    [Fact]
    public void A_lock_that_a_finalizer_wants_is_no_deadlock()
    {
        using var rig = new Rig(Host, new PoolOptions { LimitBytes = 1 });
        DevicePointer all = rig.Pool.Allocate(1);
        lock (rig)
        {
            Apart(() => new OnFinalize(() =>
            {
                lock (rig)
                    rig.Pool.Free(all);
            }).GetHashCode());
            Assert.Throws<DeviceOutOfMemoryException>(() => rig.Pool.Allocate(1));
        }
        rig.Pool.Free(rig.Pool.Allocate(1));
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Handlers_run_first_and_what_they_throw_is_reported(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { LimitBytes = 100 });
        DeviceBuffer<byte> cache = rig.Pool.AllocateBuffer<byte>(100);
        var seen = new List<string>();
        void Report(Exception failure) => seen.Add(failure.Message);
        CuPoolLibrary.CallbackFailed += Report;
        rig.Pool.Pressure += (_, shortage) => throw new InvalidOperationException($"{shortage.Bytes} in round {shortage.Round}");
        rig.Pool.Pressure += (_, _) => cache.Dispose();
        rig.Pool.Free(rig.Pool.Allocate(7));
        CuPoolLibrary.CallbackFailed -= Report;
        Assert.Equal(["7 in round 0"], seen);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void What_a_collection_cannot_free_spills(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { LimitBytes = 8, SpillBytes = 8 });
        using DeviceBuffer<int> first = rig.Pool.Upload([1, 2]), second = rig.Pool.Upload([3, 4]);
        Assert.True(second.Pointer.GetBlockInfo().IsSpilled);
        Assert.Equal((8, "3, 4"), (rig.Pool.GetStatistics().SpilledBytes, second.Format()));
    }
}
