namespace CuPool;

// Each of these runs on the stream that it is given, or else on the buffer's own. Two async copies have an overload
// without `ordered`, which makes a second argument of `default` mean the stream and not the token.
public sealed partial class DeviceBuffer<T>
{
    /// <summary>Copies values to the start of the buffer, and waits.</summary>
    /// <remarks>With <paramref name="ordered"/> it is as with <see cref="CopyMode.Ordered"/>.</remarks>
    public void CopyFrom(ReadOnlySpan<T> source, DeviceStream? stream = null, bool ordered = false)
    {
        CheckFits(source.Length, Length, nameof(source));
        using var use = new Use(this, stream);
        use.Stream.Copy(use.Pointer, source, ordered);
    }

    /// <summary>Copies the whole buffer to the start of a span, and waits.</summary>
    /// <remarks>With <paramref name="ordered"/> it is as with <see cref="CopyMode.Ordered"/>.</remarks>
    public void CopyTo(Span<T> destination, DeviceStream? stream = null, bool ordered = false)
    {
        CheckFits(Length, destination.Length, nameof(destination));
        using var use = new Use(this, stream);
        use.Stream.Copy(destination[..(int)Length], use.Pointer, ordered);
    }

    /// <summary>Copies the whole buffer to the start of another, on any device.</summary>
    /// <remarks>Unless it is given a stream or <see cref="CopyMode.Ordered"/>, it is in the order of both buffers' streams.</remarks>
    public void CopyTo(DeviceBuffer<T> destination, DeviceStream? stream = null, CopyMode mode = CopyMode.Wait)
    {
        ArgumentNullException.ThrowIfNull(destination);
        CheckFits(Length, destination.Length, nameof(destination));
        using var use = new Use(this, stream);
        using BufferLease lease = destination.Lease();
        using DeviceStream? other = stream is null && !mode.HasFlag(CopyMode.Ordered) ? destination.TryOpenStream() : null;
        bool orders = other is not null && other.Id != use.Stream.Id && other.IsOpenToWaits && use.Stream.IsOpenToWaits;
        if (orders)
            use.Stream.WaitFor(other!);
        use.Stream.Copy(lease.Pointer, use.Pointer, ByteLength, mode);
        if (orders && mode != CopyMode.Wait)
            other!.WaitFor(use.Stream);
    }

    /// <summary>Copies the whole buffer to a new array, and waits.</summary>
    /// <remarks>With <paramref name="ordered"/> it is as with <see cref="CopyMode.Ordered"/>.</remarks>
    public T[] ToArray(DeviceStream? stream = null, bool ordered = false)
    {
        T[] values = NewArray();
        CopyTo(values, stream, ordered);
        return values;
    }

    /// <summary>Enqueues a copy of the whole buffer to a new array. The buffer may be disposed at once.</summary>
    public Task<T[]> ToArrayAsync(DeviceStream? stream = null, CancellationToken cancellationToken = default, bool ordered = false)
    {
        T[] values = NewArray();
        return Finish(CopyToAsync(values, stream, cancellationToken, ordered));

        async Task<T[]> Finish(Task copy)
        {
            // Nobody else has the array, so a cancellation need not wait for the copy.
            await copy.WaitAsync(cancellationToken).ConfigureAwait(false);
            return values;
        }
    }

    /// <summary>
    /// Enqueues a copy of values to the start of the buffer. The source is kept alive, and must stay
    /// unchanged until the task ends.
    /// </summary>
    public Task CopyFromAsync(ReadOnlyMemory<T> source, DeviceStream? stream = null) => CopyFromAsync(source, stream, ordered: false);

    /// <summary>The same, as with <see cref="CopyMode.Ordered"/> if <paramref name="ordered"/> is true.</summary>
    public Task CopyFromAsync(ReadOnlyMemory<T> source, DeviceStream? stream, bool ordered) =>
        CopyFromAsync(source, stream, CancellationToken.None, ordered);

    /// <summary>
    /// The same, with a token. Once the task has ended, cancelled or not, the source is not touched again. Work on
    /// a stream cannot be withdrawn, so if the stream reads the source itself, a cancelled task still waits for the copy.
    /// </summary>
    public Task CopyFromAsync(ReadOnlyMemory<T> source, CancellationToken cancellationToken, bool ordered = false) =>
        CopyFromAsync(source, null, cancellationToken, ordered);

    /// <inheritdoc cref="CopyFromAsync(ReadOnlyMemory{T}, CancellationToken, bool)"/>
    public Task CopyFromAsync(ReadOnlyMemory<T> source, DeviceStream? stream, CancellationToken cancellationToken, bool ordered = false)
    {
        CheckFits(source.Length, Length, nameof(source));
        using var use = new Use(this, stream);
        return use.Stream.CopyAsync(use.Pointer, source, cancellationToken, ordered);
    }

    /// <summary>Enqueues a copy of the whole buffer, which may be disposed at once. The destination is kept alive.</summary>
    public Task CopyToAsync(Memory<T> destination, DeviceStream? stream = null) => CopyToAsync(destination, stream, ordered: false);

    /// <summary>The same, as with <see cref="CopyMode.Ordered"/> if <paramref name="ordered"/> is true.</summary>
    public Task CopyToAsync(Memory<T> destination, DeviceStream? stream, bool ordered) =>
        CopyToAsync(destination, stream, CancellationToken.None, ordered);

    /// <summary>
    /// The same, with a token. Once the task has ended, cancelled or not, the destination is not touched again. Work on
    /// a stream cannot be withdrawn, so if the stream writes the destination itself, a cancelled task still waits for the copy.
    /// </summary>
    public Task CopyToAsync(Memory<T> destination, CancellationToken cancellationToken, bool ordered = false) =>
        CopyToAsync(destination, null, cancellationToken, ordered);

    /// <inheritdoc cref="CopyToAsync(Memory{T}, CancellationToken, bool)"/>
    public Task CopyToAsync(Memory<T> destination, DeviceStream? stream, CancellationToken cancellationToken, bool ordered = false)
    {
        CheckFits(Length, destination.Length, nameof(destination));
        using var use = new Use(this, stream);
        return use.Stream.CopyAsync(destination[..(int)Length], use.Pointer, cancellationToken, ordered);
    }

    /// <summary>Sets every element to a value.</summary>
    public void Fill(T value, DeviceStream? stream = null, CopyMode mode = CopyMode.Wait)
    {
        using var use = new Use(this, stream);
        use.Stream.Fill(use.Pointer, value, Length, mode);
    }

    /// <summary>The elements as text, such as "1, 2.5, nan". Any but a primitive number is shown as bytes.</summary>
    public string Format(int maxCharacters = 1000, DeviceStream? stream = null)
    {
        ElementType? type = default(T) switch
        {
            sbyte => ElementType.Int8,
            short => ElementType.Int16,
            ushort => ElementType.UInt16,
            int => ElementType.Int32,
            uint => ElementType.UInt32,
            long => ElementType.Int64,
            ulong => ElementType.UInt64,
            Half => ElementType.Float16,
            float => ElementType.Float32,
            double => ElementType.Float64,
            _ => null,
        };
        using var use = new Use(this, stream);
        return use.Stream.Format(use.Pointer, type is null ? ByteLength : Length, type ?? ElementType.UInt8, maxCharacters);
    }

    private static void CheckFits(long length, long room, string parameter)
    {
        if (length > room)
            throw new ArgumentException($"{length} elements do not fit in {room}; slice the source.", parameter);
    }

    private T[] NewArray() => Length <= Array.MaxLength ? GC.AllocateUninitializedArray<T>((int)Length)
        : throw new InvalidOperationException($"{Length} elements are too many for an array; copy them in slices.");

    /// <summary>Holds the memory and a stream for one call, even if another thread disposes the buffer.</summary>
    private readonly unsafe ref struct Use
    {
        private readonly ulong shared;
        private readonly bool reopened;

        public Use(DeviceBuffer<T> buffer, DeviceStream? given)
        {
            ulong handle;
            reopened = given is null;
            Stream = given ?? buffer.OpenStream();
            Check(cupool_share(buffer.Handle, &handle), buffer);
            shared = handle;
            Pointer = buffer.pointer;
        }

        public DeviceStream Stream { get; }

        public DevicePointer Pointer { get; }

        public void Dispose()
        {
            cupool_release(shared);
            if (reopened)
                Stream.Dispose();
        }
    }
}
