namespace CuPool;

/// <summary>
/// Memory that several CUDA graphs share for their temporaries. Those graphs must never run at the same time.
/// The heap keeps its memory until it has been disposed and its graphs have been destroyed.
/// </summary>
/// <remarks>It reuses a block only for the same pool and stream, so capture its graphs on one stream.</remarks>
public sealed unsafe class GraphHeap : CuPoolObject
{
    /// <summary>Creates an empty heap.</summary>
    public GraphHeap() : base(Create())
    {
    }

    /// <summary>
    /// Makes the capture that is under way on the stream allocate from this heap, whatever its pools' flags. Each
    /// launch of the graph may overwrite any block of the heap that was not live throughout the capture. Keep this
    /// object alive until the capture has ended.
    /// </summary>
    public void Join(DeviceStream stream) => Check(cupool_graph_heap_join(Handle, HandleOf(stream)), this, stream);

    /// <summary>
    /// Allocates a raw block of a pool from this heap, even outside a capture. In a capture it also does
    /// what <see cref="Join"/> does.
    /// </summary>
    /// <param name="pool">The pool that provides the memory.</param>
    /// <param name="bytes">0 gives <see cref="DevicePointer.Null"/>.</param>
    /// <param name="stream">The stream in whose order it is usable; by default the pool's.</param>
    /// <param name="address">The address of a freed block of this heap, to make it live again as a graph left it; by default any.</param>
    public DevicePointer Allocate(Pool pool, long bytes, DeviceStream? stream = null, DevicePointer address = default)
    {
        ArgumentNullException.ThrowIfNull(pool);
        return new(Allocate(pool, Size(bytes), stream ?? pool.Stream, address, owned: false));
    }

    /// <summary>The same, for a buffer of <paramref name="length"/> elements.</summary>
    public DeviceBuffer<T> AllocateBuffer<T>(Pool pool, long length, DeviceStream? stream = null, DevicePointer address = default)
        where T : unmanaged
    {
        ArgumentNullException.ThrowIfNull(pool);
        stream ??= pool.Stream;
        return new(Allocate(pool, BytesOf<T>(length), stream, address, owned: true), stream);
    }

    private static ulong Create()
    {
        ulong heap;
        Check(cupool_graph_heap_create(0, &heap));
        return heap;
    }

    private ulong Allocate(Pool pool, ulong bytes, DeviceStream stream, DevicePointer address, bool owned)
    {
        ulong result = pool.AllocateWithOptions(null, bytes, stream, new() { graph_heap = Handle, address = address.Address }, owned);
        GC.KeepAlive(this);
        return result;
    }
}
