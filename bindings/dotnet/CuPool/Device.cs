namespace CuPool;

/// <summary>A GPU with a context, or the host. What is made from it may outlive it.</summary>
public sealed unsafe class Device : CuPoolObject
{
    /// <summary>The ordinal of the host device.</summary>
    public const int HostOrdinal = CUPOOL_HOST;

    private readonly IdleStreams idleBlocking = new(), idleNonBlocking = new();
    private Pool? pool, pinnedPool;
    private DeviceStream? stream;

    private Device(ulong handle) : base(handle)
    {
        Lifetime.Start();
        var info = Sized<cupool_device_info>();
        Check(cupool_device_get_info(handle, &info), this);
        Info = new DeviceInfo(info);
    }

    /// <summary>The number of GPUs. It throws if there is no driver, or it is too old.</summary>
    public static int Count
    {
        get
        {
            int count;
            Check(cupool_device_count(&count));
            return count;
        }
    }

    /// <summary>
    /// Opens the host device, which needs no driver and finishes its work at once. Each read gives a new
    /// object, as <see cref="Open"/> does.
    /// </summary>
    public static Device Host => Open(HostOrdinal);

    /// <summary>What the device is.</summary>
    public DeviceInfo Info { get; }

    /// <summary>The device's default pool, which is disposed with it.</summary>
    public Pool Pool => pool is { IsDisposed: false } open ? open : Reopen(ref pool, OpenDefaultPool);

    /// <summary>The device's own pool of pinned memory, which is disposed with it.</summary>
    public Pool PinnedPool => pinnedPool is { IsDisposed: false } open ? open : Reopen(ref pinnedPool, OpenPinnedPool);

    /// <summary>The device's default stream, which is disposed with it. On a GPU it is the legacy stream.</summary>
    public DeviceStream Stream => stream is { IsDisposed: false } open ? open : Reopen(ref stream, DeviceStream.OpenDefault);

    /// <summary>The <c>CUcontext</c>, valid until this object is disposed or collected. 0 on the host.</summary>
    public nint Native
    {
        get
        {
            void* context;
            Check(cupool_device_get_native(Handle, &context), this);
            return (nint)context;
        }
    }

    /// <summary>Opens a GPU in its primary context, which the CUDA runtime shares. It never falls back to the host.</summary>
    public static Device Open(int ordinal)
    {
        ulong device;
        Check(cupool_device_open(ordinal, &device));
        return new Device(device);
    }

    /// <summary>Opens a GPU in the caller's <c>CUcontext</c>. A borrowed one may be destroyed first.</summary>
    public static Device Wrap(nint context, Ownership ownership)
    {
        ulong device;
        Check(cupool_device_wrap((void*)context, (uint)ownership, &device));
        return new Device(device);
    }

    /// <summary>Opens the device that a pool, stream, event, buffer or scope is on.</summary>
    public static Device Of(CuPoolObject member)
    {
        ulong device;
        Check(cupool_get_device(HandleOf(member), &device), member);
        return new Device(device);
    }

    /// <summary>The memory that no process has taken, and the memory in all.</summary>
    public (long FreeBytes, long TotalBytes) GetMemory()
    {
        ulong free, total;
        Check(cupool_device_get_memory(Handle, &free, &total), this);
        return ((long)free, (long)total);
    }

    /// <summary>Creates a pool.</summary>
    public Pool CreatePool(PoolOptions? options = null)
    {
        ulong created;
        fixed (byte* name = NameBytes(options?.Name))
        {
            var raw = (options ?? new PoolOptions()).ToRaw(name);
            Check(cupool_pool_create(Handle, &raw, &created), this);
        }
        return new Pool(created);
    }

    /// <summary>Wraps a <c>CUmemoryPool</c>, in direct mode. With no options its settings stay as they are.</summary>
    public Pool WrapPool(nint native, Ownership ownership, PoolOptions? options = null)
    {
        ulong wrapped;
        fixed (byte* name = NameBytes(options?.Name))
        {
            var raw = options?.ToRaw(name) ?? default;
            Check(cupool_pool_wrap(Handle, (void*)native, (uint)ownership, options is null ? null : &raw, &wrapped), this);
        }
        return new Pool(wrapped);
    }

    /// <summary>Opens another process's pool, from what <see cref="Pool.Export"/> gave. The handle stays the caller's.</summary>
    public Pool ImportPool(ReadOnlySpan<byte> descriptor, SafeHandle osHandle)
    {
        ArgumentNullException.ThrowIfNull(osHandle);
        ulong imported;
        using var file = new HeldFile(osHandle);
        fixed (byte* start = descriptor)
            Check(cupool_pool_import(Handle, start, (ulong)descriptor.Length, file.Value, &imported), this);
        return new Pool(imported);
    }

    /// <summary>Creates a stream. Unless it is non-blocking, it synchronizes with the legacy stream.</summary>
    public DeviceStream CreateStream(bool nonBlocking = false) => CreateStream(nonBlocking, null);

    /// <summary>
    /// Takes a stream that an earlier renter has disposed, or else creates one. That is faster than a new stream for each
    /// request, and the stream still has its cached memory. It may also have work that the last renter did not wait for.
    /// </summary>
    public DeviceStream RentStream(bool nonBlocking = false)
    {
        IdleStreams lender = nonBlocking ? idleNonBlocking : idleBlocking;
        return lender.TryTake() ?? CreateStream(nonBlocking, lender);
    }

    /// <summary>Wraps a <c>CUstream</c> of this device's context. A borrowed one may be destroyed first.</summary>
    /// <param name="native">The stream. 0 is the default stream.</param>
    /// <param name="ownership">Whether cupool destroys it.</param>
    /// <param name="outlivesPool">
    /// A promise that it outlives every pool and block that uses it, so that cupool may wait for it in
    /// place of the whole context. A later wrap of the same stream without it withdraws the promise.
    /// </param>
    public DeviceStream WrapStream(nint native, Ownership ownership, bool outlivesPool = false) =>
        WrapStream(native, ownership, outlivesPool ? CUPOOL_STREAM_OUTLIVES_POOL : 0);

    /// <summary>
    /// Wraps a <c>CUstream</c> as borrowed, and leaves any earlier promise that it outlives its pools as it is.
    /// This is for a library that is handed its caller's stream, and does not know how long that lives.
    /// </summary>
    public DeviceStream BorrowStream(nint native) => WrapStream(native, Ownership.Borrowed, CUPOOL_STREAM_KEEP_PROMISE);

    /// <summary>
    /// Says that the calling thread is about to begin a graph capture, on any stream of this device. No call to CuPool
    /// spoils the capture until the result is disposed.
    /// </summary>
    public CaptureAnnouncement AnnounceCapture()
    {
        ulong announcement;
        Check(cupool_device_announce_capture(Handle, &announcement), this);
        return new CaptureAnnouncement(announcement);
    }

    /// <summary>Creates an event, without timing.</summary>
    public DeviceEvent CreateEvent()
    {
        ulong created;
        Check(cupool_event_create(Handle, 0, &created), this);
        return new DeviceEvent(created);
    }

    /// <summary>Wraps a <c>CUevent</c> of this device's context.</summary>
    public DeviceEvent WrapEvent(nint native, Ownership ownership)
    {
        ulong wrapped;
        Check(cupool_event_wrap(Handle, (void*)native, (uint)ownership, &wrapped), this);
        return new DeviceEvent(wrapped);
    }

    /// <inheritdoc/>
    public override void Dispose()
    {
        base.Dispose();
        pool?.Dispose();
        pinnedPool?.Dispose();
        stream?.Dispose();
        idleBlocking.Close();
        idleNonBlocking.Close();
    }

    /// <summary>The device's name.</summary>
    public override string ToString() => Info.Name;

    /// <summary>Refuses a pool that a library on the CUDA runtime could not use as its GPU's memory.</summary>
    internal void CheckServesRuntime(Pool pool, string library)
    {
        if (Info.Ordinal == HostOrdinal)
            return;
        using Device primary = Open(Info.Ordinal);
        if (primary.Native != Native)
            throw new ArgumentException($"{library} uses the GPU's primary context, and pool \"{pool.Name}\" is in another; make it from Device.Open.", nameof(pool));
        if (pool.Memory is not (MemoryKind.Device or MemoryKind.Managed))
            throw new ArgumentException($"Pool \"{pool.Name}\" is of the host's memory; give {library} one of the GPU's.", nameof(pool));
    }

    private DeviceStream CreateStream(bool nonBlocking, IdleStreams? lender)
    {
        ulong created;
        Check(cupool_stream_create(Handle, nonBlocking ? CUPOOL_STREAM_NON_BLOCKING : 0, &created), this);
        return new DeviceStream(created, lender);
    }

    private DeviceStream WrapStream(nint native, Ownership ownership, uint flags)
    {
        ulong wrapped;
        Check(cupool_stream_wrap(Handle, (void*)native, (uint)ownership, flags, &wrapped), this);
        return new DeviceStream(wrapped);
    }

    private static Pool OpenPinnedPool(ulong device)
    {
        ulong opened;
        Check(cupool_device_pinned_pool(device, &opened));
        return new Pool(opened);
    }

    private static Pool OpenDefaultPool(ulong device)
    {
        ulong opened;
        Check(cupool_device_default_pool(device, &opened));
        return new Pool(opened);
    }
}
