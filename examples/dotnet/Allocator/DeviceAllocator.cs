using CuPool;

namespace TensorLibrary;

/// <summary>
/// The allocator of a tensor library that has its own context for each GPU, and runs its kernels on the
/// default stream. It needs no lock, and no current context.
/// </summary>
public sealed class DeviceAllocator : IDeviceAllocator
{
    private readonly Device device;

    public DeviceAllocator(nint context, double memoryRatio = 0.95)
    {
        device = Device.Wrap(context, Ownership.Borrowed);
        long headroom = (long)(device.GetMemory().FreeBytes * (1 - memoryRatio));
        Pool = device.CreatePool(new PoolOptions { Name = "tensors", HeadroomBytes = headroom });
    }

    public Pool Pool { get; }

    public IDeviceMemory Allocate(long bytes) => new Memory(Pool.AllocateBuffer<byte>(bytes));

    public float GetAllocatedMemoryRatio()
    {
        (long free, long total) = device.GetMemory();
        PoolStatistics pool = Pool.GetStatistics();
        return 1 - (float)(free + pool.IdleBytes + pool.QueuedBytes) / total;
    }

    public void Dispose()
    {
        Pool.Dispose();
        device.Dispose();
    }

    private sealed class Memory(DeviceBuffer<byte> buffer) : IDeviceMemory
    {
        public ulong Address => buffer.Pointer.Address;

        public void Free() => buffer.Dispose();
    }
}
