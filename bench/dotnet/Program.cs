// Times the package beside P/Invoke straight to the driver, and prints Markdown tables. The two take
// turns within each round, and each figure is the best round's.
using System.Diagnostics;
using CuPool;
using TensorLibrary;

using Device device = Device.Open(0);
using DeviceStream stream = device.CreateStream(nonBlocking: true);
using Pool pool = device.CreatePool(), theirs = device.CreatePool();
Cuda.CurrentContext = device.Native;
(DriverPool.Pool, DriverPool.Stream) = (theirs.Native, stream.Native);

float[] values = new float[64 << 20];
Array.Fill(values, 1);
using DeviceBuffer<float> target = pool.AllocateBuffer<float>(values.Length, stream);

Console.WriteLine($"""

    | .NET {Environment.Version.Major} | P/Invoke to the driver, standing in for ManagedCuda | CuPool | times faster | CuPool's managed bytes |
    |---|--:|--:|--:|--:|
    """);
Compare("raw allocate + free, 4 KiB", 50_000,
    () => DriverPool.Free(DriverPool.Allocate(4096)), () => pool.Free(pool.Allocate(4096, stream)));
Compare("typed buffer made and disposed", 50_000,
    () => new DriverVariable<float>(1024).Dispose(), () => pool.AllocateBuffer<float>(1024, stream).Dispose());
Compare("256 MiB upload from an array", 1,
    () => DriverPool.Upload(target.Pointer.Address, values), () => target.CopyFrom(values));
Compare("the same by `CopyFromAsync`", 1,
    () => DriverPool.Upload(target.Pointer.Address, values), () => target.CopyFromAsync(values).Wait());
Server.Report(device);

static void Compare(string work, int times, params Action[] ways)
{
    double[] best = [double.MaxValue, double.MaxValue];
    long managed = 0;
    for (int round = 0; round < (times == 1 ? 9 : 40); round++)
    {
        for (int way = 0; way < 2; way++)
        {
            Action action = ways[way];
            long bytes = GC.GetAllocatedBytesForCurrentThread(), start = Stopwatch.GetTimestamp();
            for (int i = 0; i < times; i++)
                action();
            best[way] = Math.Min(best[way], Stopwatch.GetElapsedTime(start).TotalNanoseconds / times);
            managed = (GC.GetAllocatedBytesForCurrentThread() - bytes) / times;
        }
    }
    string Show(double time) => times == 1 ? $"{time / 1e6:F1} ms" : $"{time:F0} ns";
    Console.WriteLine($"| {work} | {Show(best[0])} | {Show(best[1])} | {best[0] / best[1]:F1} | {managed} |");
}
