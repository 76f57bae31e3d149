using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class RawTests
{
    [Fact]
    public void The_assembly_has_a_strong_name() => Assert.NotEmpty(typeof(Pool).Assembly.GetName().GetPublicKeyToken()!);

    [Fact]
    public unsafe void Pointers_are_blittable_and_count_in_bytes()
    {
        var pointer = new DevicePointer(0x1_0000_0000);
        Assert.Equal(0x1_0000_0000UL, *(ulong*)&pointer);
        Assert.Equal(8, sizeof(DevicePointer));
        Assert.Equal("0xfffffff8", (pointer + -8).ToString());
        Assert.Equal(-5L << 32, pointer - (pointer + (5L << 32)));
        Assert.True(pointer - 1 < pointer && pointer == (DevicePointer)(nint)pointer && DevicePointer.Null.IsNull);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Allocating_and_freeing_leave_the_managed_heap_alone(int ordinal)
    {
        using var rig = new Rig(ordinal);
        long before = 0;
        for (int i = 0; i < 1000; i++)
        {
            if (i == 1)
                before = GC.GetAllocatedBytesForCurrentThread();
            rig.Pool.Free(rig.Pool.Allocate(4096));
            rig.Pool.Free(rig.Pool.Allocate(100, rig.A, alignment: 4096), rig.B);
        }
        Assert.Equal(before, GC.GetAllocatedBytesForCurrentThread());
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_raw_block_outlives_the_collector_and_its_pool(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DevicePointer pointer = rig.Pool.Allocate(12, rig.A, alignment: 8192);
        rig.A.Copy<int>(pointer, [1, 2, 3]);
        rig.Pool.Dispose();
        CollectAll();
        Assert.Equal("1, 2, 3", rig.A.Format(pointer, 3, ElementType.Int32));
        Assert.Equal((pointer, 12L, 0UL), ((pointer + 5).GetBlockInfo().Start, pointer.GetBlockInfo().Bytes, pointer.Address % 8192));
        using Pool again = pointer.OpenPool()!;
        Assert.Equal(rig.Pool.Id, again.Id);
        rig.Pool.Free(pointer);
        Assert.Equal(0, again.GetStatistics().LiveBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Errors_are_the_usual_exceptions(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DevicePointer pointer = rig.Pool.Allocate(100);
        Assert.Throws<ArgumentOutOfRangeException>("bytes", () => rig.Pool.Allocate(-1));
        Assert.Throws<ArgumentOutOfRangeException>("length", () => rig.Pool.AllocateBuffer<long>(long.MaxValue / 4));
        Assert.Throws<ArgumentOutOfRangeException>(() => rig.A.Copy(pointer, new ReadOnlySpan<byte>(new byte[101])));
        Assert.Throws<ArgumentException>(() => rig.Pool.Allocate(1, alignment: 3));
        Assert.Throws<ArgumentException>(() => rig.Pool.Free(pointer + 1));
        Assert.Throws<ArgumentException>(() => DeviceBuffer<byte>.Wrap(pointer, 1, rig.A, default));
        Assert.Throws<ArgumentException>(() => rig.Device.CreatePool(new PoolOptions { Name = "a\0b" }));
        Assert.Throws<ArgumentOutOfRangeException>(() => rig.Device.CreatePool(new PoolOptions { LimitBytes = 0 }));
        Assert.Throws<ArgumentOutOfRangeException>(() => rig.Device.CreatePool(new PoolOptions { HeadroomFraction = double.NaN }));
        Assert.Throws<ArgumentNullException>("stream", () => pointer.MarkUsed(null!));
        Assert.IsAssignableFrom<OutOfMemoryException>(Assert.Throws<DeviceOutOfMemoryException>(() => rig.Pool.Allocate(1L << 50)));
        Assert.Equal(CuPoolStatus.NoDevice, Assert.Throws<CuPoolException>(() => Device.Open(-2)).Status);
        rig.Pool.Free(pointer);
        Assert.Throws<ArgumentException>(() => rig.Pool.Free(pointer));
        rig.A.Dispose();
        Assert.Contains(nameof(DeviceStream), Assert.Throws<ObjectDisposedException>(() => rig.Pool.Allocate(1, rig.A)).ObjectName);
        rig.Device.Dispose();
        Assert.Throws<ObjectDisposedException>(() => rig.Device.Pool);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Rows_and_batches_are_copied(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using DeviceBuffer<int> matrix = rig.Pool.Upload(Count(0, 12), rig.A);
        using DeviceBuffer<int> column = rig.Pool.AllocateBuffer<int>(5, rig.A);
        rig.A.Copy2D(column.Pointer, 4, matrix.Pointer + 4, 16, 4, 3, CopyMode.Async);
        rig.A.CopyBatch([column.Pointer + 12, column.Pointer + 16], [matrix.Pointer + 44, matrix.Pointer], [4, 4]);
        Assert.Equal([1, 5, 9, 11, 0], column.ToArray());
        Assert.Throws<ArgumentException>(() => rig.A.CopyBatch([column.Pointer], [], [4]));
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public async Task Zero_bytes_work_everywhere(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { Memory = MemoryKind.Pinned });
        Assert.True(rig.Pool.Allocate(0).IsNull);
        rig.Pool.Free(DevicePointer.Null);
        using DeviceBuffer<decimal> empty = rig.Pool.Upload<decimal>([]);
        empty.Fill(1.5m);
        empty.CopyTo(empty);
        await empty.CopyFromAsync(default);
        await empty.CopyToAsync(default);
        Assert.Equal(("", 0), (empty.Format(), empty.ToArray().Length));
        using (BufferLease lease = empty.Lease())
        using (DeviceBuffer<decimal> slice = empty.Slice(0))
            Assert.True(lease.Pointer.IsNull && slice.Length == 0);
        Assert.True(empty.Detach().IsNull);
        using HostMemory<int> memory = rig.Pool.Rent<int>(0);
        using DeviceBuffer<int> registered = DeviceBuffer<int>.Register(Memory<int>.Empty, rig.A);
        using Scope scope = rig.Pool.CreateScope();
        using DeviceBuffer<int> moved = scope.DetachBuffer<int>(scope.Upload<int>(memory.GetSpan()));
        Assert.Empty(scope.UploadBatch<int>([]));
        Assert.Equal(0, rig.Pool.GetStatistics().AllocationCount + moved.Length + registered.Length);
    }
}
