using System.Runtime.CompilerServices;
using Microsoft.Win32.SafeHandles;

namespace CuPool;

/// <summary>
/// A stream-ordered allocator. Where a method is given no stream, it uses <see cref="Stream"/>. Its
/// blocks and buffers may outlive it.
/// </summary>
public sealed unsafe partial class Pool : CuPoolObject
{
    private readonly PoolState state;
    private DeviceStream? stream;

    internal Pool(ulong handle) : base(handle)
    {
        cupool_pool_info info = GetInfo();
        Id = (long)info.id;
        Name = TextAt(info.name);
        Memory = (MemoryKind)info.memory;
        state = PoolState.Join(this, info.ordinal);
        if ((info.flags & CUPOOL_POOL_CHECKED) != 0)
            SourceLine.Want();
    }

    /// <summary>
    /// Raised on an allocating thread that is short of memory, before the collection. A handler may
    /// free and allocate. Several <see cref="Pool"/> objects may stand for one native pool. They share one list of
    /// handlers, which lasts while any of them is reachable, so the sender is null.
    /// </summary>
    public event EventHandler<PressureEventArgs>? Pressure
    {
        add => state.Pressure += value;
        remove => state.Pressure -= value;
    }

    /// <summary>Unique in the process, and the same in every object for one pool.</summary>
    public long Id { get; }

    /// <summary>The name in messages and metrics.</summary>
    public string Name { get; }

    /// <summary>What memory it hands out.</summary>
    public MemoryKind Memory { get; }

    /// <summary>The settings in force. Change some by <c>pool.Options = pool.Options with { ... }</c>.</summary>
    public PoolOptions Options
    {
        get => PoolOptions.FromRaw(GetInfo());
        set
        {
            ArgumentNullException.ThrowIfNull(value);
            fixed (byte* name = NameBytes(value.Name))
            {
                cupool_pool_options raw = value.ToRaw(name);
                Check(cupool_pool_configure(Handle, &raw), this);
            }
        }
    }

    /// <summary>
    /// Whether the pool collects garbage: the young generations as its live bytes grow, and all of them when it
    /// is short of memory. True at first. All objects for one native pool share it, as they do <see cref="Pressure"/>.
    /// </summary>
    public bool CollectOnPressure
    {
        get => state.Collects;
        set => state.Collects = value;
    }

    /// <summary>The device's default stream, which is disposed with this object.</summary>
    public DeviceStream Stream => stream is { IsDisposed: false } open ? open : OpenStream();

    /// <summary>The <c>CUmemoryPool</c>, valid until this object is disposed or collected, or 0 if it has none.</summary>
    public nint Native
    {
        get
        {
            void* native;
            Check(cupool_pool_get_native(Handle, &native), this);
            return (nint)native;
        }
    }

    /// <summary>Creates a scope, which owns the temporaries of one operation.</summary>
    /// <param name="name">For its errors, and its members' tag.</param>
    /// <param name="stream">The stream that its members are ordered on.</param>
    /// <param name="workspace">Memory to carve members from in place of the pool, which the scope keeps alive.</param>
    /// <param name="overflowToPool">Whether the pool serves what does not fit in the workspace.</param>
    public Scope CreateScope(string? name = null, DeviceStream? stream = null, DeviceBuffer<byte>? workspace = null,
        bool overflowToPool = false)
    {
        stream ??= Stream;
        ulong scope;
        fixed (byte* text = NameBytes(name))
        {
            var options = Sized<cupool_scope_options>() with
            {
                name = text,
                workspace = workspace?.Handle ?? 0,
                flags = overflowToPool ? CUPOOL_SCOPE_OVERFLOW_TO_POOL : 0,
            };
            Check(cupool_scope_create(Handle, stream.Handle, &options, &scope), this, stream, workspace);
        }
        return new Scope(scope, stream, state);
    }

    /// <summary>Sums the pool's figures over its streams.</summary>
    public PoolStatistics GetStatistics()
    {
        var stats = Sized<cupool_pool_stats>();
        Check(cupool_pool_get_stats(Handle, &stats), this);
        return new PoolStatistics(stats);
    }

    /// <summary>Its blocks that have not been freed, in order of address.</summary>
    public IReadOnlyList<LiveBlock> GetLiveBlocks() => LiveBlock.Of(this);

    /// <summary>Its segments, which show how fragmented it is. Each is a run of memory that one stream has, or that is idle.</summary>
    public IReadOnlyList<SegmentInfo> GetSegments() =>
        ListAll<cupool_segment_info, SegmentInfo>(this, &cupool_pool_list_segments, raw => new(raw));

    /// <summary>Starts both peaks again from the present values.</summary>
    public void ResetPeaks() => Check(cupool_pool_reset_peaks(Handle), this);

    /// <summary>Waits for queued frees, and gives unused memory back until about <paramref name="keepBytes"/> are reserved.</summary>
    public void Trim(long keepBytes = 0) => Check(cupool_pool_trim(Handle, Size(keepBytes)), this);

    /// <summary>Waits for the GPU, and examines all of a <see cref="PoolFlags.Checked"/> pool.</summary>
    /// <exception cref="CorruptionException">Something has written outside a block, or to a freed one.</exception>
    public void Check() => Check(cupool_pool_check(Handle), this);

    // The public Check() above hides Interop.Check throughout this class, so this forwards to it.
    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    private static void Check(int status, object? first = null, object? second = null, object? third = null) =>
        Interop.Check(status, first, second, third);

    /// <summary>
    /// Waits for the GPU, and gives all of an <see cref="PoolOptions.Expandable"/> pool's device memory back. Until
    /// <see cref="Resume"/>, blocks can be freed but no kernel may touch them, and allocations, copies and fills
    /// fail with <see cref="CuPoolStatus.Paused"/>.
    /// </summary>
    /// <param name="keep">Whether the contents go to host memory. Otherwise they are dropped.</param>
    /// <exception cref="DeviceOutOfMemoryException">The host has no room for the contents. The pool is still running.</exception>
    public void Pause(bool keep = true) => Check(cupool_pool_pause(Handle, keep ? 0 : CUPOOL_PAUSE_DISCARD), this);

    /// <summary>Brings a paused pool's live blocks back at the same addresses, and waits until they are there.</summary>
    /// <exception cref="DeviceOutOfMemoryException">There is no room, even after a collection. The pool stays paused, with nothing lost.</exception>
    public void Resume() => Check(cupool_pool_resume(Handle), this);

    /// <summary>Whether a GPU's kernels, or with <see cref="Device.HostOrdinal"/> the CPU, may touch the pool's blocks.</summary>
    public bool GetAccess(int ordinal)
    {
        uint access;
        Check(cupool_pool_get_access(Handle, ordinal, &access), this);
        return access == CUPOOL_ACCESS_READ_WRITE;
    }

    /// <summary>Grants or withdraws a peer GPU's access to all of the pool's blocks.</summary>
    public void SetAccess(int ordinal, bool granted) =>
        Check(cupool_pool_set_access(Handle, ordinal, granted ? CUPOOL_ACCESS_READ_WRITE : CUPOOL_ACCESS_NONE), this);

    /// <summary>
    /// What another process needs to import a <see cref="PoolFlags.Shareable"/> pool. The caller disposes
    /// the handle. An inheritable one has the same number in the processes that this one starts.
    /// </summary>
    public (byte[] Descriptor, SafeFileHandle OsHandle) Export(HandleInheritability inheritability = HandleInheritability.None)
    {
        var descriptor = new byte[CUPOOL_DESCRIPTOR_BYTES];
        ulong number;
        fixed (byte* start = descriptor)
            Check(cupool_pool_export(Handle, start, CUPOOL_DESCRIPTOR_BYTES, &number), this);
        var file = new SafeFileHandle((nint)number, ownsHandle: true);
        if (inheritability == HandleInheritability.None)
            return (descriptor, file);
        using (file)
        {
            int copy = dup((int)number);
            return copy >= 0 ? (descriptor, new SafeFileHandle(copy, ownsHandle: true))
                : throw new IOException(Marshal.GetLastPInvokeErrorMessage());
        }

        // A duplicate is not closed on exec.
        [DllImport("libc", SetLastError = true)]
        static extern int dup(int file);
    }

    /// <summary>Opens a block of this imported pool, from what <see cref="DevicePointer.Export"/> gave.</summary>
    public DeviceBuffer<T> ImportBuffer<T>(ReadOnlySpan<byte> descriptor, DeviceStream? stream = null) where T : unmanaged
    {
        stream ??= Stream;
        ulong buffer;
        fixed (byte* start = descriptor)
            Check(cupool_buffer_import(Handle, start, (ulong)descriptor.Length, stream.Handle, &buffer), this);
        using var bytes = new DeviceBuffer<byte>(buffer, stream);
        return bytes.Cast<T>();
    }

    /// <inheritdoc/>
    public override void Dispose()
    {
        base.Dispose();
        stream?.Dispose();
    }

    /// <summary>Such as "model (device memory on GPU 0, 4096 bytes live, 33554432 reserved)". It does not wait for the GPU.</summary>
    public override string ToString()
    {
        var info = Sized<cupool_pool_info>();
        var stats = Sized<cupool_pool_stats>();
        bool open = cupool_pool_get_info(UncheckedHandle, &info) == CUPOOL_OK && cupool_pool_get_stats(UncheckedHandle, &stats) == CUPOOL_OK;
        GC.KeepAlive(this);
        string paused = (stats.flags & CUPOOL_STATS_PAUSED) != 0 ? ", paused" : "";
        return !open ? $"{Name} (disposed)"
            : $"{Name} ({Describe.Place(info.memory, info.ordinal)}, {stats.live_bytes} bytes live, {stats.reserved_bytes} reserved{paused})";
    }

    /// <summary>Another object for the same pool, which the caller's Dispose does not affect.</summary>
    internal Pool Share()
    {
        ulong shared;
        Check(cupool_share(Handle, &shared), this);
        return new Pool(shared);
    }

    /// <summary>Reports bytes that native code has allocated from the pool, which may prompt a collection.</summary>
    internal void Pace(long bytes) => state.Pace(bytes);

    private DeviceStream OpenStream()
    {
        using Device device = Device.Of(this);
        return Reopen(ref stream, _ => DeviceStream.OpenDefault(device.Handle));
    }

    private cupool_pool_info GetInfo()
    {
        var info = Sized<cupool_pool_info>();
        Check(cupool_pool_get_info(Handle, &info), this);
        return info;
    }
}
