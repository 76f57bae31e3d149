namespace CuPool;

/// <summary>A queue of work on a device. Allocations, frees and copies take effect in its order.</summary>
public sealed unsafe class DeviceStream : CuPoolObject
{
    // The bytes that may still be allocated on this stream before PoolState.Pace reports them to the pool's Pacer. It has
    // no lock, since a lost update only moves a collection a little.
    internal long Allowance;

    // For a rented stream, the list that Dispose returns it to.
    private IdleStreams? lender;

    internal DeviceStream(ulong handle, IdleStreams? lender = null) : base(handle) => this.lender = lender;

    /// <summary>The <c>CUstream</c>, valid until this object is disposed or collected. 0 on the host.</summary>
    public nint Native
    {
        get
        {
            void* native;
            Check(cupool_stream_get_native(Handle, &native), this);
            return (nint)native;
        }
    }

    /// <summary>Its number in lists of blocks and in traces, which is unique in the process.</summary>
    public long Id
    {
        get
        {
            ulong id;
            Check(cupool_stream_get_id(Handle, &id), this);
            return (long)id;
        }
    }

    /// <summary>Waits for the stream's work, and finishes the frees that are queued on it.</summary>
    public void Synchronize()
    {
        Check(cupool_stream_synchronize(Handle), this);
        Watcher.CatchUp();
    }

    /// <summary>A task that ends with the work enqueued so far. One thread watches all such tasks.</summary>
    public Task SynchronizeAsync() => SynchronizeAsync(CancellationToken.None);

    /// <summary>The same, with a token that cancels the wait. The stream's work goes on.</summary>
    public Task SynchronizeAsync(CancellationToken cancellationToken) => Completion.After(this, cancellationToken);

    /// <summary>Whether all of the stream's work has finished.</summary>
    public bool Query()
    {
        uint done;
        Check(cupool_stream_query(Handle, &done), this);
        if (done != 0)
            Watcher.CatchUp();
        return done != 0;
    }

    /// <summary>Enqueues the frees that are queued on the stream, and gives its unused memory back to its pools.</summary>
    public void Flush() => Check(cupool_stream_flush(Handle), this);

    /// <summary>Makes the stream's later work wait for an event. The host goes on.</summary>
    public void WaitFor(DeviceEvent recorded) => Check(cupool_stream_wait_event(Handle, HandleOf(recorded)), this, recorded);

    /// <summary>False if the stream is capturing, so that it cannot be ordered with one outside the graph, or is lost.</summary>
    internal bool IsOpenToWaits
    {
        get
        {
            uint done;
            bool isOpen = cupool_stream_query(Handle, &done) == CUPOOL_OK;
            GC.KeepAlive(this);
            return isOpen;
        }
    }

    /// <summary>Makes the stream's later work wait for another stream's work so far.</summary>
    internal void WaitFor(DeviceStream leader)
    {
        using Device device = Device.Of(leader);
        using DeviceEvent passed = device.CreateEvent();
        passed.Record(leader);
        WaitFor(passed);
    }

    /// <summary>Copies bytes, in whichever direction the addresses imply. cupool's blocks bound the ranges.</summary>
    public void Copy(DevicePointer destination, DevicePointer source, long bytes, CopyMode mode = CopyMode.Wait) =>
        Check(cupool_copy(destination.Address, source.Address, Size(bytes), Handle, Flags(mode)), this);

    /// <summary>Copies a span to an address, and waits.</summary>
    /// <remarks>With <paramref name="ordered"/> it is as with <see cref="CopyMode.Ordered"/>.</remarks>
    public void Copy<T>(DevicePointer destination, ReadOnlySpan<T> source, bool ordered = false) where T : unmanaged
    {
        fixed (T* start = source)
            Copy(destination, new DevicePointer((ulong)start), (long)BytesOf<T>(source.Length), CopyMode.Wait | OrderedIf(ordered));
    }

    /// <summary>Fills a span from an address, and waits.</summary>
    /// <remarks>With <paramref name="ordered"/> it is as with <see cref="CopyMode.Ordered"/>.</remarks>
    public void Copy<T>(Span<T> destination, DevicePointer source, bool ordered = false) where T : unmanaged
    {
        fixed (T* start = destination)
            Copy(new DevicePointer((ulong)start), source, (long)BytesOf<T>(destination.Length), CopyMode.Wait | OrderedIf(ordered));
    }

    /// <summary>Enqueues a copy to an address. The source is kept alive, and must stay unchanged until the task ends.</summary>
    /// <remarks>With <paramref name="ordered"/> it is as with <see cref="CopyMode.Ordered"/>.</remarks>
    public Task CopyAsync<T>(DevicePointer destination, ReadOnlyMemory<T> source, bool ordered = false) where T : unmanaged =>
        CopyAsync(destination, source, CancellationToken.None, ordered);

    /// <summary>
    /// The same, with a token. Once the task has ended, cancelled or not, the source is not touched again. Work on
    /// a stream cannot be withdrawn, so if the stream reads the source itself, a cancelled task still waits for the copy.
    /// </summary>
    public Task CopyAsync<T>(DevicePointer destination, ReadOnlyMemory<T> source, CancellationToken cancellationToken,
        bool ordered = false) where T : unmanaged =>
        Completion.OfCopy(destination, source.Pin(), (long)BytesOf<T>(source.Length), upload: true, ordered, this, cancellationToken);

    /// <summary>Enqueues a copy from an address. The destination is kept alive, and is ready when the task ends.</summary>
    /// <remarks>With <paramref name="ordered"/> it is as with <see cref="CopyMode.Ordered"/>.</remarks>
    public Task CopyAsync<T>(Memory<T> destination, DevicePointer source, bool ordered = false) where T : unmanaged =>
        CopyAsync(destination, source, CancellationToken.None, ordered);

    /// <summary>
    /// The same, with a token. Once the task has ended, cancelled or not, the destination is not touched again. Work on
    /// a stream cannot be withdrawn, so if the stream writes the destination itself, a cancelled task still waits for the copy.
    /// </summary>
    public Task CopyAsync<T>(Memory<T> destination, DevicePointer source, CancellationToken cancellationToken,
        bool ordered = false) where T : unmanaged =>
        Completion.OfCopy(source, destination.Pin(), (long)BytesOf<T>(destination.Length), upload: false, ordered, this, cancellationToken);

    /// <summary>Copies rows of <paramref name="width"/> bytes, whose starts lie a pitch of bytes apart.</summary>
    public void Copy2D(DevicePointer destination, long destinationPitch, DevicePointer source, long sourcePitch,
        long width, long rows, CopyMode mode = CopyMode.Wait) =>
        Check(cupool_copy_2d(destination.Address, Size(destinationPitch), source.Address, Size(sourcePitch),
            Size(width), Size(rows), Handle, Flags(mode)), this);

    /// <summary>Copies ranges in order. All are checked before any is copied.</summary>
    public void CopyBatch(ReadOnlySpan<DevicePointer> destinations, ReadOnlySpan<DevicePointer> sources,
        ReadOnlySpan<long> sizes, CopyMode mode = CopyMode.Wait)
    {
        if (destinations.Length != sizes.Length || sources.Length != sizes.Length)
            throw new ArgumentException("The three spans differ in length; give each range a place in all.", nameof(sizes));
        fixed (void* to = destinations, from = sources, bytes = sizes)
            Check(cupool_copy_batch((ulong*)to, (ulong*)from, (ulong*)bytes, (ulong)sizes.Length, Handle, Flags(mode)), this);
    }

    /// <summary>Sets <paramref name="length"/> elements to a value.</summary>
    public void Fill<T>(DevicePointer destination, T value, long length, CopyMode mode = CopyMode.Wait) where T : unmanaged
    {
        ulong bytes = BytesOf<T>(length);
        var pattern = new ReadOnlySpan<byte>(&value, sizeof(T));
        // The driver fills with a value of 1, 2 or 4 bytes. One call does if the element is such a value repeated.
        for (int width = 1; width <= sizeof(uint) && sizeof(T) % width == 0; width *= 2)
        {
            if (!pattern[width..].SequenceEqual(pattern[..^width]))
                continue;
            uint repeated = 0;
            Buffer.MemoryCopy(&value, &repeated, sizeof(uint), width);
            Check(cupool_fill(destination.Address, repeated, (uint)width, bytes, Handle, Flags(mode)), this);
            return;
        }

        // Otherwise write the first element byte by byte, and double the filled part with each copy. Copying the range
        // onto itself first checks its bounds before anything is written, and the empty fill at the end waits if asked to.
        CopyMode step = CopyMode.Async | (mode & CopyMode.Ordered);
        Copy(destination, destination, (long)bytes, step);
        for (int at = 0; at < sizeof(T) && length > 0; at++)
            Check(cupool_fill(destination.Address + (ulong)at, pattern[at], 1, 1, Handle, Flags(step)), this);
        for (long done = sizeof(T); done < (long)bytes; done *= 2)
            Copy(destination + done, destination, Math.Min(done, (long)bytes - done), step);
        Check(cupool_fill(0, 0, 1, 0, Handle, Flags(mode)), this);
    }

    /// <summary>Moves managed memory to a GPU or to <see cref="Device.HostOrdinal"/>, without waiting.</summary>
    public void Prefetch(DevicePointer start, long bytes, int ordinal) =>
        Check(cupool_managed_prefetch(start.Address, Size(bytes), ordinal, Handle), this);

    /// <summary>
    /// Opens a buffer that another process has sent with <see cref="DeviceBuffer{T}.Send"/>, on this stream of the
    /// same GPU. The sender gets the memory back once the buffer is disposed and a later call, such as
    /// <see cref="Synchronize"/>, finds that the GPU has finished with it.
    /// </summary>
    public DeviceBuffer<T> Receive<T>(ReadOnlySpan<byte> descriptor) where T : unmanaged
    {
        ulong buffer;
        fixed (byte* start = descriptor)
            Check(cupool_buffer_receive(start, (ulong)descriptor.Length, Handle, &buffer), this);
        using var bytes = new DeviceBuffer<byte>(buffer, this);
        return bytes.Cast<T>();
    }

    /// <summary>Elements of any memory as text, such as "1, 2.5, nan". What does not fit is shown as "...".</summary>
    public string Format(DevicePointer source, long length, ElementType type, int maxCharacters = 1000)
    {
        ArgumentOutOfRangeException.ThrowIfLessThan(maxCharacters, 3);
        const int MostPerElement = 26;
        long capacity = Math.Min(maxCharacters + 1L, MostPerElement * Math.Clamp(length, 1, int.MaxValue / 32));
        ulong shown;
        fixed (byte* text = new byte[capacity])
        {
            Check(cupool_format(source.Address, Size(length), (uint)type, Handle, text, (ulong)capacity, &shown), this);
            return TextAt(text);
        }
    }

    /// <summary>Releases the handle, and returns a rented stream for the next renter. It never waits for the GPU and never throws.</summary>
    public override void Dispose()
    {
        Interlocked.Exchange(ref lender, null)?.TakeBack(UncheckedHandle);
        base.Dispose();
    }

    /// <summary>Such as "stream 3", with its <see cref="Id"/>.</summary>
    public override string ToString()
    {
        ulong id;
        int status = cupool_stream_get_id(UncheckedHandle, &id);
        GC.KeepAlive(this);
        return status == CUPOOL_OK ? $"stream {id}" : "stream disposed";
    }

    internal static DeviceStream OpenDefault(ulong device)
    {
        ulong opened;
        Check(cupool_device_default_stream(device, &opened));
        return new DeviceStream(opened);
    }
}
