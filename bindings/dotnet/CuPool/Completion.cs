using System.Buffers;
using System.Diagnostics;

namespace CuPool;

/// <summary>A task that ends when a stream has passed an event, and what it holds until then.</summary>
/// <remarks>
/// Once the task has ended, the caller's memory is never touched again. Most arrays are bounced: this class copies
/// them to or from a pinned block, which is all that the stream sees, so cancelling can end the task at once. Any other
/// array is staged, which means that the stream itself moves it in pieces. Work on a stream cannot be withdrawn, so
/// that task ends only when the copy has run.
/// </remarks>
internal sealed unsafe class Completion : IThreadPoolWorkItem
{
    // An array of up to AlwaysBounced bytes is bounced. A larger one is faster staged, but one thread of the driver's
    // does the staging for all streams. So while another stream is staging, an array of up to MaxBounced is bounced too.
    private const int AlwaysBounced = 4 << 20, MaxBounced = 64 << 20;

    // The watcher serves all streams, so it leaves the copy out of a larger pinned block than this to the thread pool.
    // Every thread there may be waiting for a task, so the watcher takes the copy back after a while. It is more patient
    // for a large one, which holds it up for longer and is probably queued behind others as large.
    private const int MaxCopiedByWatcher = 32 << 10;
    private const int PatienceMilliseconds = 2, BytesPerMillisecond = 512 << 10;

    // The last copy to be staged, until it ends.
    private static Completion? staging;

    [ThreadStatic]
    private static int endings;

    // It is also the lock for ending and cancelling.
    private readonly TaskCompletionSource source = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private readonly CancellationToken token;
    private CancellationTokenRegistration cancellation;
    private ulong marker; // the event
    private Exception? failure;
    private MemoryHandle pin;
    private bool isDirect; // the stream itself uses the caller's memory
    private ulong download; // the pinned block that the caller's memory is to be filled from, or 0
    private long bytes, handedOffAt;
    private volatile bool isEnding, hasEnded;

    private Completion(MemoryHandle pin, CancellationToken token) => (this.pin, this.token) = (pin, token);

    /// <summary>Whether this thread is letting go of what a completion holds, under its lock.</summary>
    public static bool IsEndingOnThisThread => endings > 0;

    /// <summary>The stream's id.</summary>
    public ulong Queue { get; private set; }

    /// <summary>Whether <see cref="Poll"/> has found the stream past the event, or failed.</summary>
    public bool HasPassed { get; private set; }

    public bool HasEnded => hasEnded;

    /// <summary>A task for the work so far on a stream.</summary>
    public static Task After(DeviceStream stream, CancellationToken token)
    {
        bool finished = stream.Query();
        if (token.IsCancellationRequested)
            return Task.FromCanceled(token);
        return finished ? Task.CompletedTask : new Completion(default, token).Start(stream, null);
    }

    /// <summary>Enqueues a copy to or from host memory, and takes over the pin on that.</summary>
    public static Task OfCopy(DevicePointer buffer, MemoryHandle pin, long bytes, bool upload, bool ordered, DeviceStream stream,
        CancellationToken token) =>
        new Completion(pin, token) { bytes = bytes }.Start(stream, new Copy(buffer.Address, upload, OrderedIf(ordered)));

    /// <summary>Asks about the event, unless the stream has passed it.</summary>
    public bool Poll()
    {
        uint done = 1;
        int status = HasPassed ? CUPOOL_OK : cupool_event_query(marker, &done);
        if (status != CUPOOL_OK)
            failure = LastFailure(status);
        return HasPassed = status != CUPOOL_OK || done != 0;
    }

    /// <summary>For the watcher, once it has passed: whether another thread is seeing to its end.</summary>
    public bool HandOff()
    {
        if (isEnding || download == 0 || bytes <= MaxCopiedByWatcher)
            return isEnding && !hasEnded;
        if (handedOffAt == 0)
        {
            handedOffAt = Stopwatch.GetTimestamp();
            ThreadPool.UnsafeQueueUserWorkItem(this, preferLocal: false);
        }
        return Stopwatch.GetElapsedTime(handedOffAt).TotalMilliseconds < PatienceMilliseconds + bytes / BytesPerMillisecond;
    }

    void IThreadPoolWorkItem.Execute() => End();

    /// <summary>Finishes a download, lets go of everything, and ends the task. If another thread is doing so, it waits.</summary>
    public void End()
    {
        lock (source)
        {
            if (isEnding)
                return;
            isEnding = true;
            if (download != 0 && failure is null && !source.Task.IsCompleted)
                BulkCopy.Run((void*)download, pin.Pointer, bytes);
            LetGo();
            if (failure is not null)
                source.TrySetException(failure);
            else if (isDirect && token.IsCancellationRequested)
                source.TrySetCanceled(token);
            else
                source.TrySetResult();
            hasEnded = true;
        }
    }

    /// <summary>Fails the task, and keeps what it holds.</summary>
    public void Abandon()
    {
        lock (source)
            source.TrySetException(new CuPoolException("The process is exiting; await GPU work before then.", CuPoolStatus.Exiting, 0));
    }

    private static bool IsReachedByGpus(ulong host)
    {
        var info = Sized<cupool_pointer_info>();
        return cupool_pointer_get_info(host, &info) == CUPOOL_OK && info.memory != CUPOOL_MEMORY_HOST;
    }

    private void Cancel()
    {
        lock (source)
        {
            if (isEnding)
                return;
            Unpin();
            source.TrySetCanceled(token);
        }
    }

    private void Unpin()
    {
        MemoryHandle held = pin;
        pin = default;
        endings++;
        try
        {
            held.Dispose();
        }
        catch (Exception unpinning)
        {
            failure ??= unpinning;
        }
        endings--;
    }

    private void LetGo()
    {
        cancellation.Unregister();
        Interlocked.CompareExchange(ref staging, null, this);
        endings++;
        cupool_free(download, 0);
        cupool_release(marker);
        endings--;
        Unpin();
    }

    /// <summary>It has a handle of its own to the stream, since another thread may dispose the caller's at any time.</summary>
    private Task Start(DeviceStream given, Copy? copy)
    {
        ulong stream = 0, device = 0, id, created;
        try
        {
            Check(cupool_share(given.Handle, &stream), given);
            // This refuses a capture, where the graph would keep the address long after the pin.
            uint done;
            Check(copy is null ? CUPOOL_OK : cupool_stream_query(stream, &done));
            if (token.IsCancellationRequested)
            {
                LetGo();
                return Task.FromCanceled(token);
            }
            var info = Sized<cupool_device_info>();
            Check(cupool_stream_get_id(stream, &id));
            Check(cupool_get_device(stream, &device));
            Check(cupool_device_get_info(device, &info));
            Check(cupool_event_create(device, 0, &created));
            (Queue, marker) = (id, created);
            bool isGpu = info.ordinal != CUPOOL_HOST;
            if (copy is not null)
                Enqueue(copy.Value, stream, isGpu ? TakeBounce(stream, device) : 0);
            Check(cupool_event_record(marker, stream));
            if (!isDirect)
                cancellation = token.UnsafeRegister(static completion => ((Completion)completion!).Cancel(), this);
            if (isGpu && Watcher.Add(this))
                return source.Task;
            Check(cupool_event_synchronize(marker));
        }
        catch (Exception cause)
        {
            // Unless it was refused outright, part of the copy may have been enqueued, with no event to watch.
            if (isDirect && cause is not (ArgumentException or CuPoolException { Status: CuPoolStatus.Paused }))
                cupool_stream_synchronize(stream);
            lock (source)
                LetGo();
            throw;
        }
        finally
        {
            cupool_release(stream);
            cupool_release(device);
        }
        End();
        return source.Task;
    }

    /// <summary>A pinned block for the copy to go through, or 0.</summary>
    private ulong TakeBounce(ulong stream, ulong device)
    {
        bool anotherIsStaging = Volatile.Read(ref staging) is { } other && other.Queue != Queue;
        if (IsReachedByGpus((ulong)pin.Pointer))
            return 0;
        ulong pool, block = 0;
        if (bytes <= (anotherIsStaging ? MaxBounced : AlwaysBounced) && cupool_device_pinned_pool(device, &pool) == CUPOOL_OK)
        {
            cupool_alloc(pool, (ulong)bytes, stream, &block);
            cupool_release(pool);
        }
        if (block == 0)
            staging = this;
        return block;
    }

    private void Enqueue(Copy copy, ulong stream, ulong bounce)
    {
        isDirect = bounce == 0;
        ulong host = isDirect ? (ulong)pin.Pointer : bounce;
        uint flags = Flags((isDirect ? CopyMode.AsyncRelayed : CopyMode.Async) | copy.Order);
        if (!copy.IsUpload)
        {
            download = bounce;
            Check(cupool_copy(host, copy.Buffer, (ulong)bytes, stream, flags));
            return;
        }
        try
        {
            if (!isDirect)
            {
                BulkCopy.Run(pin.Pointer, (void*)bounce, bytes);
                Unpin();
            }
            Check(cupool_copy(copy.Buffer, host, (ulong)bytes, stream, flags));
        }
        finally
        {
            cupool_free(bounce, 0);
        }
    }

    private readonly record struct Copy(ulong Buffer, bool IsUpload, CopyMode Order);
}
