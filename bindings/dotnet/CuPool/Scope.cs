using System.Buffers;

namespace CuPool;

/// <summary>
/// Owns the temporaries of one operation, and frees them in its stream's order when it is disposed. It
/// belongs to no thread, so it may span an <c>await</c>.
/// </summary>
public sealed unsafe class Scope : CuPoolObject
{
    // Paces the scope's allocations, and keeps the pool's pressure hook alive even if the Pool object is collected.
    private readonly PoolState pool;

    internal Scope(ulong handle, DeviceStream stream, PoolState pool) : base(handle)
    {
        ulong shared;
        Check(cupool_share(stream.Handle, &shared), stream);
        Stream = new DeviceStream(shared);
        this.pool = pool;
    }

    /// <summary>The stream that its members are ordered on, which is disposed with it.</summary>
    public DeviceStream Stream { get; }

    /// <summary>Allocates a member.</summary>
    public DevicePointer Allocate(long bytes)
    {
        ulong address;
        pool.Pace(Stream, Size(bytes));
        SourceLine.NoteCaller();
        Check(cupool_scope_alloc(Handle, (ulong)bytes, &address), this, pool);
        return new DevicePointer(address);
    }

    /// <summary>
    /// Allocates a member and copies the values into it. They are read before it returns, and up to 2 MiB
    /// go without waiting for the GPU.
    /// </summary>
    public DevicePointer Upload<T>(ReadOnlySpan<T> values) where T : unmanaged
    {
        fixed (T* start = values)
            return Upload(new DevicePointer((ulong)start), (long)BytesOf<T>(values.Length));
    }

    /// <summary>Allocates a member and copies any memory into it. With a null source it only allocates.</summary>
    public DevicePointer Upload(DevicePointer source, long bytes)
    {
        ulong address;
        pool.Pace(Stream, Size(bytes));
        SourceLine.NoteCaller();
        Check(cupool_scope_upload(Handle, source.Address, (ulong)bytes, &address), this);
        return new DevicePointer(address);
    }

    /// <inheritdoc cref="Upload{T}(ReadOnlySpan{T})"/>
    public DevicePointer Upload<T>(T[] values) where T : unmanaged
    {
        ArgumentNullException.ThrowIfNull(values);
        return Upload(new ReadOnlySpan<T>(values));
    }

    /// <summary>Uploads many ranges, packed into one block and one transfer for every 2 MiB.</summary>
    public DevicePointer[] UploadBatch<T>(ReadOnlySpan<ReadOnlyMemory<T>> ranges) where T : unmanaged
    {
        var pins = new MemoryHandle[ranges.Length];
        var sizes = new ulong[ranges.Length];
        var pointers = new DevicePointer[ranges.Length];
        try
        {
            for (int i = 0; i < ranges.Length; i++)
            {
                pins[i] = ranges[i].Pin();
                pointers[i] = new DevicePointer((ulong)pins[i].Pointer);
                sizes[i] = BytesOf<T>(ranges[i].Length);
                pool.Pace(Stream, sizes[i]);
            }
            SourceLine.NoteCaller();
            fixed (void* addresses = pointers, bytes = sizes)
                Check(cupool_scope_upload_batch(Handle, (ulong*)addresses, (ulong*)bytes, (ulong)sizes.Length, (ulong*)addresses), this);
            return pointers;
        }
        finally
        {
            foreach (MemoryHandle pin in pins)
                pin.Dispose();
        }
    }

    /// <summary>Waits for the scope's stream.</summary>
    public void Synchronize()
    {
        Check(cupool_scope_synchronize(Handle), this);
        Watcher.CatchUp();
    }

    /// <summary>A task that ends with the work enqueued so far on the scope's stream.</summary>
    public Task SynchronizeAsync() => SynchronizeAsync(CancellationToken.None);

    /// <summary>The same, with a token that cancels the wait. The stream's work goes on.</summary>
    public Task SynchronizeAsync(CancellationToken cancellationToken)
    {
        ObjectDisposedException.ThrowIf(IsDisposed, this);
        return Stream.SynchronizeAsync(cancellationToken);
    }

    /// <summary>Frees a member early.</summary>
    public void Free(DevicePointer member)
    {
        SourceLine.NoteCaller();
        Check(cupool_scope_free(Handle, member.Address), this);
    }

    /// <summary>
    /// Moves a member out, as a raw block that is the caller's until <see cref="Pool.Free"/>. Part of a
    /// workspace or of a batch is refused, since it is no block of its own.
    /// </summary>
    public DevicePointer Detach(DevicePointer member)
    {
        Check(cupool_scope_detach(Handle, member.Address), this);
        return member;
    }

    /// <summary>Moves a member out, as a buffer of as many elements as it holds.</summary>
    public DeviceBuffer<T> DetachBuffer<T>(DevicePointer member) where T : unmanaged
    {
        Detach(member);
        try
        {
            long length = member.IsNull ? 0 : member.GetBlockInfo().Bytes / sizeof(T);
            return DeviceBuffer<T>.Wrap(member, length, Stream, Ownership.Owned);
        }
        catch
        {
            cupool_free(member.Address, 0);
            throw;
        }
    }

    /// <summary>Frees every member, without waiting.</summary>
    public override void Dispose()
    {
        if (!IsDisposed)
            SourceLine.NoteCaller();
        base.Dispose();
        Stream.Dispose();
    }
}
