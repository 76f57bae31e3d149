using System.Diagnostics;
using System.Runtime.CompilerServices;

// Tests hold streams, force collections and count threads, all of which concern the whole process.
[assembly: CollectionBehavior(DisableTestParallelization = true)]

namespace CuPool.Tests;

/// <summary>A device with a new pool and two new non-blocking streams, on the simulated driver or a real GPU.</summary>
public sealed unsafe class Rig : IDisposable
{
    public const int Gpu = 0, Host = Device.HostOrdinal, MiB = 1 << 20;

    // It keeps the primary context, in which the gate lives.
    private static Device? keeper;
    private static uint* gate;
    private static uint turn;
    private static Timer? watchdog;

    public Rig(int ordinal = Gpu, PoolOptions? options = null)
    {
        try
        {
            keeper ??= ordinal == Host ? null : Device.Open(0);
        }
        catch (CuPoolException failure) when (failure.Status is CuPoolStatus.NoDriver or CuPoolStatus.NoDevice)
        {
            Assert.Skip("There is no GPU, real or simulated.");
        }
        Device = Device.Open(ordinal);
        Pool = Device.CreatePool(options);
        A = Device.CreateStream(nonBlocking: true);
        B = Device.CreateStream(nonBlocking: true);
        // Slow frees that earlier tests left would wait for a held stream.
        GC.Collect();
        GC.WaitForPendingFinalizers();
        A.Synchronize();
    }

    public static TheoryData<int> Devices => [Gpu, Host];

    public static bool IsSimulated => Environment.GetEnvironmentVariable("CUPOOL_DRIVER") is { Length: > 0 };

    public Device Device { get; }

    public Pool Pool { get; }

    public DeviceStream A { get; }

    public DeviceStream B { get; }

    public long LiveBytes => Pool.GetStatistics().LiveBytes;

    public static void CollectAll()
    {
        for (int i = 0; i < 2; i++)
        {
            GC.Collect(GC.MaxGeneration, GCCollectionMode.Aggressive, blocking: true, compacting: true);
            GC.WaitForPendingFinalizers();
        }
    }

    /// <summary>Runs code whose locals are gone afterwards.</summary>
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static T Apart<T>(Func<T> code) => code();

    public static int[] Count(int from, int length) => [.. Enumerable.Range(from, length)];

    public static void OnThreads(int count, Action<int> work) =>
        Task.WaitAll([.. Enumerable.Range(0, count).Select(i => Task.Factory.StartNew(() => work(i), TaskCreationOptions.LongRunning))]);

    /// <summary>Runs the Child program, which must succeed and print nothing.</summary>
    public static void RunChild(params string[] arguments) => Assert.Equal("", ErrorsOfChild(arguments));

    /// <summary>Runs it with some variables set to 1. It must succeed.</summary>
    public static string ErrorsOfChild(string[] arguments, params string[] switches)
    {
        string dotnet = Path.GetFullPath("../../../dotnet", System.Runtime.InteropServices.RuntimeEnvironment.GetRuntimeDirectory());
        var start = new ProcessStartInfo(dotnet, [Path.Combine(AppContext.BaseDirectory, "Child.dll"), .. arguments]) { RedirectStandardError = true };
        foreach (string name in switches)
            start.Environment[name] = "1";
        using Process child = Process.Start(start)!;
        string errors = child.StandardError.ReadToEnd();
        child.WaitForExit();
        Assert.True(child.ExitCode == 0, $"It exited with {child.ExitCode}: {errors}");
        return errors;
    }

    /// <summary>Stalls a stream until <see cref="OpenGate"/>. A test that waits for it before then ends the run.</summary>
    public static void Hold(DeviceStream stream)
    {
        Cuda.CurrentContext = keeper!.Native;
        if (gate is null)
        {
            uint* memory;
            Cuda.Check(((delegate* unmanaged<uint**, nuint, uint, int>)Cuda.Find("cuMemHostAlloc", 2020))(&memory, sizeof(uint), 1));
            *memory = 0;
            gate = memory;
        }
        turn = *gate + 1;
        watchdog ??= new Timer(_ => Environment.FailFast("A call waited for a held stream."), null, 60_000, 0);
        Cuda.Check(((delegate* unmanaged<nint, uint*, uint, uint, int>)Cuda.Find("cuStreamWaitValue32", 11070))(stream.Native, gate, turn, 0));
        Cuda.CurrentContext = 0;
    }

    public static void OpenGate()
    {
        Interlocked.Exchange(ref watchdog, null)?.Dispose();
        if (gate is not null)
            Volatile.Write(ref *gate, turn);
    }

    public void Dispose()
    {
        OpenGate();
        Device.Dispose();
        A.Dispose();
        Pool.Dispose();
        B.Dispose();
    }
}
