using System.Buffers;

namespace CuPool;

/// <summary>A block of pinned, managed or host memory, as a <see cref="Memory{T}"/>.</summary>
/// <remarks>
/// Only <see cref="Dispose()"/> frees it. The collector cannot see a span of it, so if a finalizer freed a
/// forgotten one, that span would dangle.
/// </remarks>
public sealed unsafe class HostMemory<T> : MemoryManager<T> where T : unmanaged
{
    private readonly ulong handle;
    private readonly T* start;
    private readonly int length;
    private volatile bool disposed;

    internal HostMemory(DeviceBuffer<T> buffer)
    {
        using (buffer)
        {
            ulong shared;
            Check(cupool_share(buffer.Handle, &shared));
            handle = shared;
            start = (T*)buffer.Pointer.Address;
            length = (int)buffer.Length;
        }
    }

    /// <summary>The address, for kernels and raw copies.</summary>
    public DevicePointer Pointer => new((ulong)Start);

    private T* Start
    {
        get
        {
            ObjectDisposedException.ThrowIf(disposed, this);
            return start;
        }
    }

    /// <inheritdoc/>
    public override Span<T> GetSpan() => new(Start, length);

    /// <summary>Holds the memory until the handle is disposed, even past <see cref="Dispose()"/>.</summary>
    public override MemoryHandle Pin(int elementIndex = 0)
    {
        ArgumentOutOfRangeException.ThrowIfGreaterThan((uint)elementIndex, (uint)length, nameof(elementIndex));
        T* element = Start + elementIndex;
        return new MemoryHandle(element, pinnable: new Hold(handle));
    }

    /// <summary>Does nothing: dispose the handle that <see cref="Pin"/> gave.</summary>
    public override void Unpin()
    {
    }

    /// <summary>Frees the block, which is handed out again only once the GPU has finished with it.</summary>
    public void Dispose() => Dispose(disposing: true);

    /// <summary>Its element type, length and address, and what memory that is.</summary>
    public override string ToString() => $"HostMemory<{typeof(T).Name}>[{length}] {Describe.Address(new((ulong)start), disposed)}";

    /// <inheritdoc/>
    protected override void Dispose(bool disposing)
    {
        if (disposed)
            return;
        disposed = true;
        SourceLine.NoteCaller();
        cupool_release(handle);
    }

    /// <summary>One pin. A <see cref="MemoryHandle"/> is a struct, and each copy may be disposed, so only the first Unpin releases.</summary>
    private sealed class Hold : IPinnable
    {
        private ulong held;

        public Hold(ulong handle)
        {
            ulong shared;
            Check(cupool_share(handle, &shared));
            held = shared;
        }

        MemoryHandle IPinnable.Pin(int elementIndex) => throw new NotSupportedException("Pin the memory itself.");

        public void Unpin() => cupool_release(Interlocked.Exchange(ref held, 0));
    }
}
