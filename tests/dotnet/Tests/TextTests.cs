using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class TextTests
{
    [Theory, InlineData(Gpu, "device memory on GPU 0", "pinned memory on GPU 0"), InlineData(Host, "host memory", "host memory")]
    public void Objects_say_what_they_are_without_waiting_or_throwing(int ordinal, string place, string pinnedPlace)
    {
        using var rig = new Rig(ordinal, new PoolOptions { Name = "model" });
        DeviceBuffer<float> buffer = rig.Pool.AllocateBuffer<float>(1000, rig.A), slice = buffer.Slice(2, 3);
        BufferLease lease = buffer.Lease();
        HostMemory<byte> pinned = rig.Device.PinnedPool.Rent<byte>(5);
        IDisposable[] all = [buffer, slice, lease, pinned, rig.A, rig.Pool];
        ulong address = buffer.Pointer.Address;
        if (ordinal == Gpu)
            Hold(rig.A);
        Assert.Equal(
        [
            $"DeviceBuffer<Single>[1000] at 0x{address:x}, {place}",
            $"DeviceBuffer<Single>[3] at 0x{address + 8:x}, {place}",
            $"BufferLease at 0x{address:x}, {place}",
            $"HostMemory<Byte>[5] at {pinned.Pointer}, {pinnedPlace}",
            $"stream {rig.A.Id}",
            $"model ({place}, 4000 bytes live, {rig.Pool.GetStatistics().ReservedBytes} reserved)",
        ], all.Select(each => each.ToString()));

        Array.ForEach(all, each => each.Dispose());
        Assert.Equal(
        [
            "DeviceBuffer<Single>[1000] disposed", "DeviceBuffer<Single>[3] disposed", "BufferLease disposed",
            "HostMemory<Byte>[5] disposed", "stream disposed", "model (disposed)",
        ], all.Select(each => each.ToString()));
    }

    [Fact]
    public unsafe void Memory_that_cupool_does_not_own_can_be_located()
    {
        using var rig = new Rig();
        ulong address;
        Cuda.CurrentContext = rig.Device.Native;
        Cuda.Check(((delegate* unmanaged<ulong*, nuint, int>)Cuda.Find("cuMemAlloc", 3020))(&address, 8));
        using (var borrowed = DeviceBuffer<int>.Wrap(new(address), 2, rig.A, Ownership.Borrowed))
            Assert.Equal($"DeviceBuffer<Int32>[2] at 0x{address:x}, device memory on GPU 0", borrowed.ToString());
        Assert.Equal((Gpu, MemoryKind.Device), new DevicePointer(address + 4).Locate());
        Assert.Equal((Host, MemoryKind.Host), new DevicePointer((ulong)&address).Locate());
        Cuda.Check(((delegate* unmanaged<ulong, int>)Cuda.Find("cuMemFree", 3020))(address));
        Cuda.CurrentContext = 0;
    }

    [Fact]
    public void So_do_an_empty_buffer_and_a_paused_pool()
    {
        using var rig = new Rig(Host, new PoolOptions { Expandable = true });
        using DeviceBuffer<int> empty = rig.Pool.AllocateBuffer<int>(0);
        rig.Pool.Pause();
        Assert.Equal("DeviceBuffer<Int32>[0] at 0x0", empty.ToString());
        Assert.Equal("unnamed (host memory, 0 bytes live, 0 reserved, paused)", rig.Pool.ToString());
    }
}
