using CuPool;

namespace TensorLibrary;

/// <summary>
/// The allocator of a tensor library that has its own context for each device, runs its kernels on the
/// legacy stream, and counts references itself. It needs no lock, and no current context.
/// </summary>
public sealed class DeviceAllocator : IDisposable
{
    private readonly Device device;

    /// <summary>The context stays the library's, which may destroy it before or after this.</summary>
    public DeviceAllocator(nint context, long? limitBytes = null)
    {
        device = Device.Wrap(context, Ownership.Borrowed);
        Pool = device.CreatePool(new PoolOptions { Name = "tensors", LimitBytes = limitBytes });
    }

    public Pool Pool { get; }

    /// <summary>The share of the device that is in use. What the pool holds idle counts as free.</summary>
    public double UsedRatio
    {
        get
        {
            (long free, long total) = device.GetMemory();
            return 1 - (double)(free + Pool.GetStatistics().IdleBytes) / total;
        }
    }

    public Storage Allocate(long bytes) => new(Pool, Pool.Allocate(bytes));

    public void Dispose()
    {
        Pool.Dispose();
        device.Dispose();
    }
}

/// <summary>A raw block that tensors share. One that is never freed is left to its finalizer.</summary>
public sealed class Storage(Pool pool, DevicePointer pointer)
{
    private int references = 1;

    // This is safe with no context, and after the pool or the context has gone.
    ~Storage() => pool.Free(Pointer);

    public DevicePointer Pointer { get; } = pointer;

    public void AddReference() => Interlocked.Increment(ref references);

    public void Free()
    {
        if (Interlocked.Decrement(ref references) != 0)
            return;
        GC.SuppressFinalize(this);
        pool.Free(Pointer);
    }
}
