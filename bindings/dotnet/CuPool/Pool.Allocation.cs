namespace CuPool;

public sealed unsafe partial class Pool
{
    /// <summary>Allocates a block that is the caller's until <see cref="Free"/>. The collector never frees it.</summary>
    /// <param name="bytes">0 gives <see cref="DevicePointer.Null"/>.</param>
    /// <param name="stream">The stream in whose order it is usable.</param>
    /// <param name="alignment">A power of two up to 2 MiB, or 0 for 512 bytes.</param>
    /// <exception cref="DeviceOutOfMemoryException">There is no room, even after a collection.</exception>
    public DevicePointer Allocate(long bytes, DeviceStream? stream = null, int alignment = 0)
    {
        if (alignment != 0 || SourceLine.IsWanted)
            return Allocate(null, bytes, stream, alignment);
        stream ??= Stream;
        state.Pace(stream, Size(bytes));
        ulong address;
        Check(cupool_alloc(Handle, (ulong)bytes, stream.Handle, &address), this, stream);
        return new DevicePointer(address);
    }

    /// <summary>The same, with a tag of up to 127 bytes that says what it is for, in <see cref="GetLiveBlocks"/>, the list of leaks and the trace.</summary>
    public DevicePointer Allocate(string? tag, long bytes, DeviceStream? stream = null, int alignment = 0) =>
        new(AllocateWithOptions(tag, Size(bytes), stream ?? Stream, new() { alignment = Size(alignment) }, owned: false));

    /// <summary>
    /// Allocates a raw block only if the stream's cache has one at hand. It never waits, collects or raises
    /// <see cref="Pressure"/>, so it suits a caller that holds a lock. False does not mean that there is no room:
    /// leave the lock and call <see cref="Allocate(long, DeviceStream?, int)"/>. The block has no source line.
    /// </summary>
    public bool TryAllocateCached(long bytes, out DevicePointer pointer, DeviceStream? stream = null)
    {
        stream ??= Stream;
        var options = Sized<cupool_alloc_options>() with { flags = CUPOOL_ALLOC_TRY };
        ulong address;
        Check(cupool_alloc_ex(Handle, Size(bytes), stream.Handle, &options, &address), this, stream);
        pointer = new DevicePointer(address);
        stream.Allowance -= address != 0 ? bytes : 0;
        return address != 0 || bytes == 0;
    }

    /// <summary>
    /// Frees a raw block of any pool, even after this object is disposed. With no stream it follows the
    /// block's own, never waits, and is safe in a finalizer.
    /// </summary>
    /// <exception cref="ArgumentException">The pointer is unknown, interior or already freed.</exception>
    public void Free(DevicePointer pointer, DeviceStream? stream = null)
    {
        SourceLine.NoteCaller();
        Check(cupool_free(pointer.Address, stream?.Handle ?? 0), stream);
        FinalizerWait.NoteFree();
    }

    /// <summary>Allocates a buffer, which is not cleared. The parameters are as for <see cref="Allocate(long, DeviceStream?, int)"/>.</summary>
    public DeviceBuffer<T> AllocateBuffer<T>(long length, DeviceStream? stream = null, int alignment = 0) where T : unmanaged
    {
        if (alignment != 0 || SourceLine.IsWanted)
            return AllocateBuffer<T>(null, length, stream, alignment);
        stream ??= Stream;
        ulong buffer, bytes = BytesOf<T>(length);
        state.Pace(stream, bytes);
        Check(cupool_buffer_alloc(Handle, bytes, stream.Handle, &buffer), this);
        return new DeviceBuffer<T>(buffer, stream);
    }

    /// <summary>The same, with a tag.</summary>
    public DeviceBuffer<T> AllocateBuffer<T>(string? tag, long length, DeviceStream? stream = null, int alignment = 0) where T : unmanaged
    {
        stream ??= Stream;
        return new DeviceBuffer<T>(AllocateWithOptions(tag, BytesOf<T>(length), stream, new() { alignment = Size(alignment) }, owned: true), stream);
    }

    /// <summary>Allocates a buffer, copies the values into it, and waits.</summary>
    public DeviceBuffer<T> Upload<T>(ReadOnlySpan<T> values, DeviceStream? stream = null) where T : unmanaged =>
        Upload(null, values, stream);

    /// <summary>The same, with a tag.</summary>
    public DeviceBuffer<T> Upload<T>(string? tag, ReadOnlySpan<T> values, DeviceStream? stream = null) where T : unmanaged
    {
        DeviceBuffer<T> buffer = tag is null ? AllocateBuffer<T>(values.Length, stream) : AllocateBuffer<T>(tag, values.Length, stream);
        try
        {
            buffer.CopyFrom(values, stream ?? Stream);
            return buffer;
        }
        catch
        {
            buffer.Dispose();
            throw;
        }
    }

    /// <inheritdoc cref="Upload{T}(ReadOnlySpan{T}, DeviceStream?)"/>
    public DeviceBuffer<T> Upload<T>(T[] values, DeviceStream? stream = null) where T : unmanaged => Upload(null, values, stream);

    /// <summary>The same, with a tag.</summary>
    public DeviceBuffer<T> Upload<T>(string? tag, T[] values, DeviceStream? stream = null) where T : unmanaged
    {
        ArgumentNullException.ThrowIfNull(values);
        return Upload(tag, new ReadOnlySpan<T>(values), stream);
    }

    /// <summary>Allocates from a pool of pinned, managed or host memory, for use as a <see cref="Memory{T}"/>.</summary>
    public HostMemory<T> Rent<T>(int length, DeviceStream? stream = null) where T : unmanaged
    {
        if (Memory == MemoryKind.Device)
            throw new InvalidOperationException($"The CPU cannot touch the memory of pool \"{Name}\"; use Device.PinnedPool.");
        return new HostMemory<T>(AllocateBuffer<T>(length, stream));
    }

    internal ulong AllocateWithOptions(string? tag, ulong bytes, DeviceStream stream, cupool_alloc_options options, bool owned)
    {
        ulong result;
        state.Pace(stream, bytes);
        fixed (byte* text = NameBytes(tag), source = NameBytes(SourceLine.OfCaller()))
        {
            options = options with { struct_size = (uint)sizeof(cupool_alloc_options), tag = text, source = source };
            Check(owned
                ? cupool_buffer_alloc_ex(Handle, bytes, stream.Handle, &options, &result)
                : cupool_alloc_ex(Handle, bytes, stream.Handle, &options, &result), this, stream);
        }
        return result;
    }
}
