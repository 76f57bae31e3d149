using System.Buffers;
using System.Runtime.CompilerServices;

namespace CuPool;

/// <summary>A task that a stream ends, and the host memory that stays pinned until it does.</summary>
internal sealed unsafe class Completion : IThreadPoolWorkItem
{
    private readonly TaskCompletionSource source = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private MemoryHandle pin;
    private Exception? failure;

    // The stream's callback and the starting thread. The later of the two ends the task.
    private int parties = 2;

    /// <summary>A task for the work so far on a stream, which <paramref name="owner"/> has the handle to.</summary>
    public static Task After(ulong stream, object owner)
    {
        Task task = new Completion().Start(stream);
        GC.KeepAlive(owner);
        return task;
    }

    /// <summary>Enqueues a copy, and takes over the pin on its host memory.</summary>
    public static Task OfCopy(ulong destination, ulong source, ulong bytes, DeviceStream stream, MemoryHandle pin)
    {
        var completion = new Completion { pin = pin };
        ulong handle;
        try
        {
            // This refuses a capture, where the graph would keep the address long after the pin.
            stream.Query();
            handle = stream.Handle;
        }
        catch
        {
            pin.Dispose();
            throw;
        }
        int status = cupool_copy(destination, source, bytes, handle, CUPOOL_COPY_NO_WAIT);
        Exception? failure = status == CUPOOL_OK ? null : LastFailure(status);

        // Part of a failed copy may have been enqueued, so the pin follows the stream either way.
        Task task = completion.Start(handle);
        GC.KeepAlive(stream);
        return failure is null ? task : throw failure;
    }

    void IThreadPoolWorkItem.Execute() => End();

    private Task Start(ulong stream)
    {
        var self = GCHandle.Alloc(this);
        if (!CuPoolLibrary.IsExiting && cupool_stream_notify(stream, &Notified, (void*)GCHandle.ToIntPtr(self)) == CUPOOL_OK)
        {
            if (Interlocked.Decrement(ref parties) == 0)
                End();
            return source.Task;
        }

        // There will be no callback. Waiting here fails for the same reason, or does the same job.
        self.Free();
        int status = cupool_stream_synchronize(stream);
        failure = status == CUPOOL_OK ? null : LastFailure(status);
        End();
        return source.Task;
    }

    private void End()
    {
        pin.Dispose();
        if (failure is null)
            source.SetResult();
        else
            source.SetException(failure);
    }

    // The driver's thread may not call cupool, and unpinning might.
    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)])]
    private static void Notified(void* state, int status, int driverError)
    {
        var self = GCHandle.FromIntPtr((nint)state);
        var completion = (Completion)self.Target!;
        self.Free();
        if (status != CUPOOL_OK)
            completion.failure = new CuPoolException(
                $"The stream's work failed with driver error {driverError}; synchronize it for the cause and the remedy.",
                (CuPoolStatus)status, driverError);
        if (Interlocked.Decrement(ref completion.parties) == 0)
            ThreadPool.UnsafeQueueUserWorkItem(completion, preferLocal: false);
    }
}
