using System.Runtime.CompilerServices;

namespace CuPool;

/// <summary>What concerns the library as a whole.</summary>
public static unsafe class CuPoolLibrary
{
    /// <summary>The name of the <see cref="System.Diagnostics.Metrics.Meter"/> that has the pools' statistics.</summary>
    public const string MeterName = "CuPool";

    /// <summary>
    /// Raised with what a pressure handler or a release callback has thrown. Those run inside native
    /// calls, on any thread, so the exception has nowhere else to go.
    /// </summary>
    public static event Action<Exception>? CallbackFailed;

    /// <summary>The native library's version.</summary>
    public static Version Version
    {
        get
        {
            int version = (int)cupool_version();
            return new Version(version / 1_000_000, version / 1000 % 1000, version % 1000);
        }
    }

    /// <summary>The most threads that now help with a large copy of pageable memory.</summary>
    public static int CopyWorkers
    {
        get
        {
            uint count;
            Check(cupool_workers_get_limit(&count));
            return (int)count;
        }
    }

    /// <summary>Caps <see cref="CopyWorkers"/>. 0 turns the workers off, and <see cref="int.MaxValue"/> restores the default.</summary>
    public static void LimitCopyWorkers(int count) => Check(cupool_workers_set_limit((uint)Size(count)));

    internal static void RunCallback(Action callback)
    {
        try
        {
            callback();
        }
        catch (Exception failure)
        {
            Report(failure);
        }
    }

    /// <summary>Makes a call that takes a release callback, which is kept alive until it has run.</summary>
    internal static ulong WithRelease(Action? released, WrapCall call)
    {
        var options = Sized<cupool_buffer_wrap_options>();
        nint root = released is null ? 0 : Lifetime.Root(released);
        options.release = released is null ? null : &Release;
        options.user_data = (void*)root;
        ulong buffer;
        int status = call(&options, &buffer);
        if (status != CUPOOL_OK && root != 0)
            Lifetime.Unroot(root);
        Check(status);
        return buffer;
    }

    internal static void Report(Exception failure)
    {
        try
        {
            CallbackFailed?.Invoke(failure);
        }
        catch (Exception)
        {
            // An exception that reached the native frames would end the process.
        }
    }

    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)])]
    private static void Release(void* root, ulong address, ulong bytes)
    {
        if (Watcher.HoldsLock)
            ThreadPool.UnsafeQueueUserWorkItem(RunRelease, (nint)root, preferLocal: false);
        else
            RunRelease((nint)root);
    }

    private static void RunRelease(nint root)
    {
        RunCallback((Action)GCHandle.FromIntPtr(root).Target!);
        Lifetime.Unroot(root);
    }

    internal delegate int WrapCall(cupool_buffer_wrap_options* options, ulong* buffer);
}
