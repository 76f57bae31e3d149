using System.Buffers;

namespace CuPool;

/// <summary>A task that ends when a stream has passed an event, and what it holds until then.</summary>
/// <remarks>Cancelling ends only the task. The event is still watched, and everything is held until it has passed.</remarks>
internal sealed unsafe class Completion
{
    // Up to this, an array goes through a pinned block of its own. A stream can have far more such copies
    // pending than staged ones.
    private const int MaxBounced = 4 << 20;

    private readonly TaskCompletionSource source = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private readonly DeviceStream stream;
    private readonly CancellationToken token;
    private CancellationTokenRegistration cancellation;
    private DeviceEvent? passed;
    private Exception? failure;
    private MemoryHandle pin;
    private DeviceBuffer<byte>? download;

    private Completion(DeviceStream stream, CancellationToken token) => (this.stream, this.token) = (stream, token);

    /// <summary>The native context and stream.</summary>
    public (nint, nint) Queue { get; private set; }

    /// <summary>A task for the work so far on a stream.</summary>
    public static Task After(DeviceStream stream, CancellationToken token)
    {
        bool finished = stream.Query();
        if (token.IsCancellationRequested)
            return Task.FromCanceled(token);
        if (finished)
            return Task.CompletedTask;
        using Device device = Device.Of(stream);
        return new Completion(stream, token).Start(device);
    }

    /// <summary>Enqueues a copy to or from host memory, and takes over the pin on that.</summary>
    public static Task OfCopy(DevicePointer buffer, MemoryHandle pin, long bytes, bool upload, bool ordered, DeviceStream stream,
        CancellationToken token)
    {
        var completion = new Completion(stream, token) { pin = pin };
        Device? device = null;
        try
        {
            // This refuses a capture, where the graph would keep the address long after the pin.
            stream.Query();
            if (token.IsCancellationRequested)
            {
                pin.Dispose();
                return Task.FromCanceled(token);
            }
            device = Device.Of(stream);
            completion.Enqueue(device, buffer, bytes, upload, OrderedIf(ordered));
            return completion.Start(device);
        }
        catch (Exception) when (device is not null)
        {
            // Part of the copy may have been enqueued, so the pin follows the stream all the same.
            completion.download?.Dispose();
            completion.download = null;
            completion.Start(device);
            throw;
        }
        catch
        {
            pin.Dispose();
            throw;
        }
        finally
        {
            device?.Dispose();
        }
    }

    /// <summary>Whether the stream has passed, or has failed.</summary>
    public bool Poll()
    {
        uint done;
        int status = cupool_event_query(passed!.Handle, &done);
        if (status != CUPOOL_OK)
            failure = LastFailure(status);
        return status != CUPOOL_OK || done != 0;
    }

    /// <summary>Fails the task, and keeps what it holds.</summary>
    public void Abandon() => source.TrySetException(
        new CuPoolException("The process is exiting; await GPU work before then.", CuPoolStatus.Exiting, 0));

    private static bool IsReachedByGpus(DevicePointer host)
    {
        var info = Sized<cupool_pointer_info>();
        return cupool_pointer_get_info(host.Address, &info) == CUPOOL_OK && info.memory != CUPOOL_MEMORY_HOST;
    }

    private DeviceBuffer<byte>? TakeBounce(Device device, long bytes)
    {
        ulong pool, block;
        Check(cupool_device_pinned_pool(device.Handle, &pool), device);
        using (new OwnedHandle(pool))
            return cupool_buffer_alloc(pool, (ulong)bytes, stream.Handle, &block) == CUPOOL_OK ? new(block, stream) : null;
    }

    private void Enqueue(Device device, DevicePointer buffer, long bytes, bool upload, CopyMode order)
    {
        var host = new DevicePointer((ulong)pin.Pointer);
        if (bytes > MaxBounced || device.Info.Ordinal == Device.HostOrdinal || IsReachedByGpus(host) ||
            TakeBounce(device, bytes) is not { } bounce)
        {
            stream.Copy(upload ? buffer : host, upload ? host : buffer, bytes, CopyMode.AsyncRelayed | order);
            return;
        }
        if (upload)
        {
            using (bounce)
            {
                Buffer.MemoryCopy(pin.Pointer, (void*)bounce.Pointer.Address, bytes, bytes);
                stream.Copy(buffer, bounce.Pointer, bytes, CopyMode.Async | order);
            }
            return;
        }
        download = bounce;
        stream.Copy(bounce.Pointer, buffer, bytes, CopyMode.Async | order);
    }

    private Task Start(Device device)
    {
        try
        {
            passed = device.CreateEvent();
            passed.Record(stream);
            Queue = (device.Native, stream.Native);
            cancellation = token.UnsafeRegister(static (source, token) => ((TaskCompletionSource)source!).TrySetCanceled(token), source);
            if (device.Info.Ordinal != Device.HostOrdinal && Watcher.Add(this))
                return source.Task;
            passed.Synchronize();
        }
        catch (Exception cause)
        {
            // With no event to watch, only a wait makes it safe to let go.
            failure = cause;
            if (!stream.IsDisposed)
                cupool_stream_synchronize(stream.Handle);
        }
        End();
        return source.Task;
    }

    /// <summary>Finishes a download, lets go of everything, and ends the task.</summary>
    public void End()
    {
        if (download is not null && failure is null)
            Buffer.MemoryCopy((void*)download.Pointer.Address, pin.Pointer, download.Length, download.Length);
        download?.Dispose();
        passed?.Dispose();
        cancellation.Unregister();
        try
        {
            pin.Dispose();
        }
        catch (Exception unpinning)
        {
            failure ??= unpinning;
        }
        if (failure is null)
            source.TrySetResult();
        else
            source.TrySetException(failure);
    }
}
