using CuPool;
using TensorLibrary;

/// <summary>What <see cref="PluginHost"/> runs in a collectible load context.</summary>
internal static class Plugin
{
    private static IDisposable[]? kept;

    /// <summary>Uses everything that starts a thread, or hands the runtime or the native library a callback.</summary>
    public static void Run(string whatItDoesWithItsObjects)
    {
        Device device = Device.Open(0);
        Pool pool = device.CreatePool(new PoolOptions { LimitBytes = 100 });
        pool.Pressure += (_, _) => { };
        for (int i = 0; i < 3; i++)
            Forget(pool);
        DeviceBuffer<Point> points = device.Pool.Upload([new Point(1, 2)]);
        points.CopyToAsync(new Point[1]).Wait();
        DeviceBuffer<Point> registered = DeviceBuffer<Point>.Register(new Point[4096], device.Stream, () => { });
        registered.Fill(new Point(3, 4));

        IDisposable[] objects = [device, pool, points, registered];
        if (whatItDoesWithItsObjects == "disposes")
            Array.ForEach(objects, each => each.Dispose());
        if (whatItDoesWithItsObjects == "keeps")
        {
            // A callback that has yet to run keeps its code loaded, and so the static fields too.
            registered.Dispose();
            device.Stream.Synchronize();
            kept = objects;
        }
    }

    /// <summary>Returns a task behind a gate, which opens at exit once the handler of CuPool has run.</summary>
    public static unsafe Task Stall()
    {
        Device device = Device.Open(0);
        DeviceStream stream = device.CreateStream(nonBlocking: true);
        HostMemory<uint> gate = device.PinnedPool.Rent<uint>(1);
        kept = [device, stream, gate];
        gate.GetSpan()[0] = 0;
        Cuda.CurrentContext = device.Native;
        Cuda.Check(((delegate* unmanaged<nint, ulong, uint, uint, int>)Cuda.Find("cuStreamWaitValue32", 11070))(stream.Native, gate.Pointer.Address, 1, 0));
        Task task = stream.SynchronizeAsync();
        AppDomain.CurrentDomain.ProcessExit += (_, _) =>
        {
            if (task.Exception?.InnerException is not CuPoolException { Status: CuPoolStatus.Exiting })
                Console.Error.WriteLine($"At exit the task was {task.Status}.");
            gate.GetSpan()[0] = 1;
        };
        return task;
    }

    private static void Forget(Pool pool) => pool.AllocateBuffer<byte>(100);

    private readonly record struct Point(int X, int Y);
}
