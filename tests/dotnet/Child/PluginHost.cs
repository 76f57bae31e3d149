using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using CuPool;
using TensorLibrary;

/// <summary>Loads this program a second time, as a plugin in a collectible load context.</summary>
internal static class PluginHost
{
    private static AssemblyLoadContext? loaded;

    public static unsafe void RunAndUnload(string whatItDoesWithItsObjects, bool ownCopy)
    {
        // A real driver takes seconds to end a context and start it again.
        nint primary;
        Cuda.Check(((delegate* unmanaged<nint*, int, int>)Cuda.Find("cuDevicePrimaryCtxRetain", 7000))(&primary, 0));

        WeakReference context = RunAndBeginToUnload(whatItDoesWithItsObjects, ownCopy);
        for (int i = 0; i < 1000 && context.IsAlive; i++)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
            Thread.Sleep(10);
        }
        if (context.IsAlive)
            Console.Error.WriteLine("The plugin is still loaded.");

        // The native library is shared, and must still run this copy's callbacks and none of the plugin's.
        using Device device = Device.Open(0);
        device.Pool.Options = device.Pool.Options with { LimitBytes = 100 };
        for (int i = 0; i < 3; i++)
            Forget(device.Pool);
    }

    public static void StallAndKeep() => Call(loaded = Load(ownCopy: true), nameof(Plugin.Stall));

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static WeakReference RunAndBeginToUnload(string whatItDoesWithItsObjects, bool ownCopy)
    {
        AssemblyLoadContext context = Load(ownCopy);
        Call(context, nameof(Plugin.Run), whatItDoesWithItsObjects);
        context.Unload();
        return new WeakReference(context, trackResurrection: true);
    }

    private static AssemblyLoadContext Load(bool ownCopy)
    {
        var context = new AssemblyLoadContext("plugin", isCollectible: true);
        if (ownCopy)
            context.LoadFromAssemblyPath(typeof(Device).Assembly.Location);
        return context;
    }

    private static void Call(AssemblyLoadContext context, string method, params object[] arguments) =>
        context.LoadFromAssemblyPath(typeof(Plugin).Assembly.Location).GetType(nameof(Plugin))!.GetMethod(method)!.Invoke(null, arguments);

    private static void Forget(Pool pool) => pool.AllocateBuffer<byte>(100);
}
