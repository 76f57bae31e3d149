using Microsoft.ML.OnnxRuntime;
using Microsoft.ML.OnnxRuntime.Tensors;

namespace CuPool.OnnxRuntime;

/// <summary>Makes tensors of buffers.</summary>
public static unsafe class DeviceBufferExtensions
{
    /// <summary>
    /// The buffer as a tensor, for a session's input or output, with no copy. The memory stays alive until the tensor has
    /// been disposed and no binding holds it, even if the buffer is disposed first. A session knows nothing of the
    /// buffer's stream, so this first waits for that stream's work.
    /// </summary>
    /// <param name="buffer">Of any pool, on a GPU or the host.</param>
    /// <param name="shape">Its sizes must multiply to the buffer's length. With none, the tensor is a scalar.</param>
    public static OrtValue AsOrtValue<T>(this DeviceBuffer<T> buffer, params long[] shape) where T : unmanaged
    {
        ArgumentNullException.ThrowIfNull(buffer);
        ArgumentNullException.ThrowIfNull(shape);
        TensorElementType type = TypeOf<T>();
        if (shape.Any(size => size < 0) || shape.Aggregate(1.0, (product, size) => product * size) != buffer.Length)
            throw new ArgumentException($"The shape [{string.Join(", ", shape)}] is not of {buffer.Length} elements; slice the buffer.", nameof(shape));
        using BufferLease lease = buffer.Lease();
        if (lease.Pointer.Address % (ulong)sizeof(T) != 0)
            throw new ArgumentException($"The buffer's address is no multiple of {sizeof(T)}; slice it at a whole element.", nameof(buffer));
        if (buffer.Length == 0)
            return OrtValue.CreateAllocatedTensorValue(OrtAllocator.DefaultInstance, type, shape);

        using (DeviceStream home = buffer.OpenStream())
        {
            if (!home.Query())
                home.Synchronize();
        }
        (int ordinal, MemoryKind memory) = lease.Pointer.Locate();
        ordinal = memory is MemoryKind.Device or MemoryKind.Managed ? ordinal : Device.HostOrdinal;
        // A run can be told to return before its kernels have finished, so the free must follow the sessions' stream.
        if (ordinal != Device.HostOrdinal && SharedAllocator.Find(ordinal) is { } allocator)
            buffer.MarkUsed(allocator.Stream, ordered: true);

        // ONNX Runtime takes a tensor's deleter in the form of an allocator, and calls only its Free and GetInfo.
        NativeAllocator* deleter = NativeAllocator.Create(SharedAllocator.InfoFor(ordinal));
        try
        {
            deleter->Free = &Release;
            Check(cupool_share(lease.Handle, &deleter->State), lease);
            return OrtApi.CreateTensor(deleter, lease.Pointer, buffer.ByteLength, shape, type);
        }
        catch
        {
            End(deleter);
            throw;
        }
    }

    private static TensorElementType TypeOf<T>() where T : unmanaged => default(T) switch
    {
        float => TensorElementType.Float,
        double => TensorElementType.Double,
        Half or Float16 => TensorElementType.Float16,
        BFloat16 => TensorElementType.BFloat16,
        sbyte => TensorElementType.Int8,
        byte => TensorElementType.UInt8,
        short => TensorElementType.Int16,
        ushort => TensorElementType.UInt16,
        int => TensorElementType.Int32,
        uint => TensorElementType.UInt32,
        long => TensorElementType.Int64,
        ulong => TensorElementType.UInt64,
        bool => TensorElementType.Bool,
        _ => throw new NotSupportedException($"ONNX has no tensors of {typeof(T).Name}; cast the buffer to a number type."),
    };

    private static void End(NativeAllocator* deleter)
    {
        cupool_release(deleter->State);
        NativeMemory.Free(deleter);
    }

    [UnmanagedCallersOnly]
    private static void Release(NativeAllocator* deleter, ulong address) => End(deleter);
}
