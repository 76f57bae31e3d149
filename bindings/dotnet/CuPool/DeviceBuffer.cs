using System.Buffers;
using System.IO.Pipes;
using System.Runtime.CompilerServices;

namespace CuPool;

/// <summary>
/// Elements in a block of memory. An owned block is freed when its last buffer, slice and lease have been
/// disposed or collected, in the order of its stream.
/// </summary>
public sealed unsafe partial class DeviceBuffer<T> : CuPoolObject where T : unmanaged
{
    private readonly DevicePointer pointer;
    private readonly DeviceStream stream;

    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    internal DeviceBuffer(ulong handle, DeviceStream stream) : base(handle)
    {
        ulong address, bytes;
        Check(cupool_buffer_get_range(handle, &address, &bytes), this);
        pointer = new DevicePointer(address);
        Length = (long)bytes / sizeof(T);
        this.stream = stream;
    }

    /// <summary>The number of elements.</summary>
    public long Length { get; }

    /// <summary>The size in bytes.</summary>
    public long ByteLength => Length * sizeof(T);

    /// <summary>
    /// The address. It keeps nothing alive: unless a <c>using</c> holds the buffer, take a <see cref="Lease"/>.
    /// </summary>
    public DevicePointer Pointer
    {
        get
        {
            ObjectDisposedException.ThrowIf(IsDisposed, this);
            return pointer;
        }
    }

    /// <summary>Makes a buffer of memory that exists already.</summary>
    /// <param name="pointer">If owned, the start of a raw cupool block or of an allocation by the driver.</param>
    /// <param name="length">The number of elements.</param>
    /// <param name="stream">The stream in whose order it is usable.</param>
    /// <param name="ownership">Whether the buffer frees it.</param>
    /// <param name="released">
    /// Runs once cupool and the GPU have finished with it, inside a later call on any thread. For owned
    /// memory of another allocator's, it does the freeing.
    /// </param>
    public static DeviceBuffer<T> Wrap(DevicePointer pointer, long length, DeviceStream stream, Ownership ownership,
        Action? released = null)
    {
        ulong bytes = BytesOf<T>(length), on = HandleOf(stream);
        return new(CuPoolLibrary.WithRelease(released,
            (options, buffer) => cupool_buffer_wrap_ex(pointer.Address, bytes, on, (uint)ownership, options, buffer)), stream);
    }

    /// <summary>
    /// Pins the caller's memory, such as an array, for the GPU. It is let go by a blocking Synchronize or a Trim
    /// after the buffer has gone, and then <paramref name="released"/> runs.
    /// </summary>
    public static DeviceBuffer<T> Register(Memory<T> memory, DeviceStream stream, Action? released = null)
    {
        ulong bytes = BytesOf<T>(memory.Length), on = HandleOf(stream);
        MemoryHandle pin = memory.Pin();
        try
        {
            return new(CuPoolLibrary.WithRelease((() => pin.Dispose()) + released,
                (options, buffer) => cupool_buffer_register((ulong)pin.Pointer, bytes, on, options, buffer)), stream);
        }
        catch
        {
            pin.Dispose();
            throw;
        }
    }

    /// <summary>Opens the stream that the buffer is ordered on, even if the first object for it is disposed.</summary>
    public DeviceStream OpenStream()
    {
        Check(ShareStream(out ulong opened));
        return new DeviceStream(opened);
    }

    /// <summary>Holds the memory until the lease is disposed, whatever becomes of this buffer.</summary>
    public BufferLease Lease()
    {
        ulong shared;
        Check(cupool_share(Handle, &shared), this);
        return new BufferLease(shared, pointer);
    }

    /// <summary>A buffer of the elements from <paramref name="start"/> on, which keeps all of the memory alive.</summary>
    public DeviceBuffer<T> Slice(long start) => Slice(start, Length - Math.Clamp(start, 0, Length));

    /// <summary>A buffer of some of the elements, which keeps all of the memory alive.</summary>
    public DeviceBuffer<T> Slice(long start, long length)
    {
        ArgumentOutOfRangeException.ThrowIfGreaterThan(start, Length);
        ulong offset = BytesOf<T>(start);
        ArgumentOutOfRangeException.ThrowIfGreaterThan(length, Length - start);
        return View<T>(offset, BytesOf<T>(length));
    }

    /// <summary>A buffer of the same bytes as elements of another type, which keeps the memory alive.</summary>
    public DeviceBuffer<TOther> Cast<TOther>() where TOther : unmanaged
    {
        if (ByteLength % sizeof(TOther) != 0)
            throw new ArgumentException($"{ByteLength} bytes are no whole number of {typeof(TOther).Name}; slice them first.");
        return View<TOther>(0, (ulong)ByteLength);
    }

    /// <summary>
    /// Makes another stream wait for the allocation, and the free wait for that stream. If the caller has
    /// <paramref name="ordered"/> the stream after the allocation, as with an event, the mark only delays the
    /// block's reuse, and no stream waits.
    /// </summary>
    public void MarkUsed(DeviceStream stream, bool ordered = false) =>
        Check(cupool_buffer_mark_used_ex(Handle, HandleOf(stream), MarkFlags(ordered)), this, stream);

    /// <summary>
    /// Says that any stream may use the memory, as after its address is handed to a library whose streams you do
    /// not know. Once it is freed, nobody gets it until the whole GPU has finished the work that it had by then.
    /// </summary>
    public void MarkExported() => Check(cupool_buffer_mark_exported(Handle), this);

    /// <summary>
    /// Waits for the buffer's stream, and returns a descriptor for one <see cref="DeviceStream.Receive"/> in another
    /// process. The memory lasts until that has finished with it, so the buffer may be disposed at once.
    /// </summary>
    /// <param name="channel">
    /// The pipe that will carry the descriptor. If its other end closes first, as when the receiver dies, the
    /// descriptor is withdrawn.
    /// </param>
    public byte[] Send(PipeStream? channel = null)
    {
        var descriptor = new byte[CUPOOL_DESCRIPTOR_BYTES];
        using var file = new HeldFile(channel?.SafePipeHandle);
        fixed (byte* start = descriptor)
            Check(channel is null
                ? cupool_buffer_send(Handle, 0, start, CUPOOL_DESCRIPTOR_BYTES)
                : cupool_buffer_send_tied(Handle, 0, file.Value, start, CUPOOL_DESCRIPTOR_BYTES), this);
        return descriptor;
    }

    /// <summary>
    /// Disposes the buffer and makes its memory raw: the caller's until <see cref="Pool.Free"/>. It must
    /// be the only owner, with no slice or lease.
    /// </summary>
    public DevicePointer Detach()
    {
        ulong address;
        Check(cupool_buffer_detach(Handle, &address), this);
        MarkDisposed();
        return new DevicePointer(address);
    }

    /// <inheritdoc/>
    public override void Dispose()
    {
        if (!IsDisposed)
            SourceLine.NoteCaller();
        base.Dispose();
    }

    /// <summary>Disposes the buffer, and makes its free follow the work enqueued so far on a stream too.</summary>
    public void Dispose(DeviceStream stream)
    {
        if (IsDisposed)
            return;
        SourceLine.NoteCaller();
        int status = cupool_buffer_release_on(UncheckedHandle, HandleOf(stream));

        // Otherwise the stale handle is this buffer's, which another thread has just disposed.
        if (status != CUPOOL_ERROR_STALE_HANDLE || stream.IsDisposed)
            Check(status);
        MarkDisposed();
    }

    /// <summary>
    /// Such as "DeviceBuffer&lt;Single&gt;[1000] at 0x7f0000000000, device memory on GPU 0". It does not wait
    /// for the GPU; <see cref="Format"/> shows the elements.
    /// </summary>
    public override string ToString() => $"DeviceBuffer<{typeof(T).Name}>[{Length}] {Describe.Address(pointer, IsDisposed)}";

    /// <summary>Null if the stream is borrowed and may be gone.</summary>
    private DeviceStream? TryOpenStream() => ShareStream(out ulong opened) == CUPOOL_OK ? new DeviceStream(opened) : null;

    // This prefers the stream that the buffer was made with. If it wraps a cupool block of another stream, the library
    // would give that block's stream.
    private int ShareStream(out ulong opened)
    {
        ulong shared;
        int status = cupool_share(stream.UncheckedHandle, &shared) == CUPOOL_OK ? CUPOOL_OK : cupool_buffer_get_stream(Handle, &shared);
        GC.KeepAlive(this);
        opened = shared;
        return status;
    }

    private DeviceBuffer<TOther> View<TOther>(ulong offset, ulong bytes) where TOther : unmanaged
    {
        ulong view;
        Check(cupool_buffer_view(Handle, offset, bytes, &view), this);
        return new DeviceBuffer<TOther>(view, stream);
    }
}

/// <summary>A hold on a buffer's memory, for as long as native code is given its address.</summary>
public sealed class BufferLease : CuPoolObject
{
    private readonly DevicePointer pointer;

    internal BufferLease(ulong handle, DevicePointer pointer) : base(handle) => this.pointer = pointer;

    /// <summary>The buffer's address.</summary>
    public DevicePointer Pointer
    {
        get
        {
            ObjectDisposedException.ThrowIf(IsDisposed, this);
            return pointer;
        }
    }

    /// <summary>Its address, and what memory that is.</summary>
    public override string ToString() => $"BufferLease {Describe.Address(pointer, IsDisposed)}";
}
