using System.Runtime.Loader;

namespace CuPool;

/// <summary>What the assembly does when the process exits, and when a collectible load context unloads it.</summary>
/// <remarks>
/// A handler of <see cref="AppDomain.ProcessExit"/> keeps this assembly loaded, so an unload has to remove it.
/// But a load context also raises <see cref="AssemblyLoadContext.Unloading"/> at exit, just before that handler
/// is needed. So the handler stays for as long as anything holds it: the assembly until it is unloading, each
/// callback that the native library can still run, and the watcher's thread.
/// </remarks>
internal static class Lifetime
{
    private static readonly object gate = new();
    private static volatile bool unloading;
    private static int holds;

    static Lifetime()
    {
        Hold();
        if (typeof(Lifetime).Assembly is { IsCollectible: true } assembly)
            AssemblyLoadContext.GetLoadContext(assembly)!.Unloading += _ => Unload();
    }

    public static bool IsUnloading => unloading;

    /// <summary>Runs the static constructor, once.</summary>
    public static void Start()
    {
    }

    public static void Hold()
    {
        lock (gate)
        {
            if (holds++ == 0)
                AppDomain.CurrentDomain.ProcessExit += Exit;
        }
    }

    public static void Release()
    {
        lock (gate)
        {
            if (--holds == 0)
                AppDomain.CurrentDomain.ProcessExit -= Exit;
        }
    }

    /// <summary>Makes the user data of a native callback, which keeps the state and this assembly's code alive.</summary>
    public static nint Root(object state)
    {
        Hold();
        return GCHandle.ToIntPtr(GCHandle.Alloc(state));
    }

    /// <summary>Undoes <see cref="Root"/>.</summary>
    public static void Unroot(nint root)
    {
        GCHandle.FromIntPtr(root).Free();
        Release();
    }

    private static void Exit(object? sender, EventArgs arguments)
    {
        // Both wait for a callback under way, which may be the very thing that is ending the process.
        var stopping = new Thread(() =>
        {
            Watcher.Stop();
            cupool_callbacks_disable();
        });
        stopping.IsBackground = true;
        stopping.UnsafeStart();
        stopping.Join(TimeSpan.FromSeconds(2));
    }

    private static void Unload()
    {
        unloading = true;
        PoolMetrics.Stop();
        PoolState.UnhookAll();
        FinalizerWait.Wake();
        Watcher.Wake();
        Release();
        if (Volatile.Read(ref holds) > 0)
            new Thread(FinishReleases) { IsBackground = true, Name = "CuPool unload" }.UnsafeStart();
    }

    // A release callback runs inside a later call, and the code that would have made one is being unloaded.
    // Opening any device runs those of closed devices. The collector may have yet to release their buffers, so
    // this tries for some seconds.
    private static void FinishReleases()
    {
        for (int milliseconds = 10; milliseconds < 10_000 && Volatile.Read(ref holds) > 0; milliseconds += milliseconds / 2)
        {
            Thread.Sleep(milliseconds);
            unsafe
            {
                ulong host;
                cupool_device_open(CUPOOL_HOST, &host);
                cupool_release(host);
            }
        }
    }
}
