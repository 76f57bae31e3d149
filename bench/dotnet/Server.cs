using System.Diagnostics;
using CuPool;
using TensorLibrary;

/// <summary>How one contender serves a request: up, through two activations, and down.</summary>
internal interface IServer : IDisposable
{
    /// <param name="forgets">Whether the request leaves an activation to the collector.</param>
    Task ServeAsync(float[] input, float[] output, long activationBytes, bool forgets);
}

/// <summary>An inference server whose clients each send a request as soon as they have had an answer.</summary>
internal sealed record Server(string Name, int CopyBytes = 64 << 10, bool Rents = false, double Forgotten = 0, long? Room = null)
{
    private const int Clients = 32, Rounds = 2;
    private const long MiB = 1 << 20;
    private static readonly TimeSpan warmUp = TimeSpan.FromSeconds(0.4), span = TimeSpan.FromSeconds(1);

    private static readonly Server[] loads =
    [
        new("a stream for each request"),
        new("rented streams", Rents: true),
        new("the same, copies of 4 KiB", 4 << 10, Rents: true),
        new("of 512 KiB", 512 << 10, Rents: true),
        new("of 4,000 KiB", 4000 << 10, Rents: true),
        new("of 16 MiB", 16 << 20, Rents: true),
        new("a tenth of the requests forget a buffer, in 12,000 MiB", Forgotten: 0.1, Room: 12_000 * MiB),
    ];

    public static void Report(Device device)
    {
        Console.WriteLine("""

            | 32 clients | requests a second: driver | CuPool | ratio | peak MiB: driver | CuPool | worst ms: driver | CuPool | failed: driver | CuPool |
            |---|--:|--:|--:|--:|--:|--:|--:|--:|--:|
            """);
        foreach (Server load in loads)
        {
            using Pool others = device.CreatePool(new PoolOptions { Flags = PoolFlags.Plain | PoolFlags.Direct });
            DeviceBuffer<byte> ballast = others.AllocateBuffer<byte>(Math.Max(device.GetMemory().FreeBytes - load.Room ?? 0, 0));
            var turns = Enumerable.Range(0, Rounds).Select(_ => (
                Theirs: load.Run(device, pool => new DriverServer(device, pool, load.Rents)),
                Ours: load.Run(device, pool => new CuPoolServer(device, pool, load.Rents)))).ToArray();
            (Figures theirs, Figures ours) = (Figures.Best(turns.Select(turn => turn.Theirs)), Figures.Best(turns.Select(turn => turn.Ours)));
            Console.WriteLine($"| {load.Name} | {theirs.Rate:F0} | {ours.Rate:F0} | {ours.Rate / theirs.Rate:F2} | {theirs.PeakBytes / MiB} | " +
                $"{ours.PeakBytes / MiB} | {theirs.WorstMilliseconds:F0} | {ours.WorstMilliseconds:F0} | {theirs.Failures} | {ours.Failures} |");
            ballast.Dispose();
            others.Trim();
        }
    }

    /// <summary>The GPU's part of a request, which is the same for both. It stands in for a model's kernels.</summary>
    public static void Compute(nint context, nint stream, ulong x, ulong a, ulong b, ulong y, long bytes, long activationBytes)
    {
        Cuda.CurrentContext = context;
        DriverServer.Copy(b, a, activationBytes, stream);
        DriverServer.Copy(a, x, bytes, stream);
        DriverServer.Copy(b, a, activationBytes, stream);
        DriverServer.Copy(y, b, bytes, stream);
    }

    private Figures Run(Device device, Func<Pool, IServer> start)
    {
        using Pool pool = device.CreatePool();
        Figures[] clients;
        using (IServer server = start(pool))
        {
            var clock = Stopwatch.StartNew();
            clients = Task.WhenAll(Enumerable.Range(0, Clients).Select(seed => Task.Run(() => Ask(server, seed, clock)))).Result;
        }
        long peak = pool.GetStatistics().PeakReservedBytes;
        GC.Collect();
        GC.WaitForPendingFinalizers();
        device.Stream.Synchronize();
        pool.Trim();
        return new(clients.Sum(client => client.Rate), peak, clients.Max(client => client.WorstMilliseconds), clients.Sum(client => client.Failures));
    }

    private async Task<Figures> Ask(IServer server, int seed, Stopwatch clock)
    {
        var random = new Random(seed);
        float[] input = new float[CopyBytes / sizeof(float)], output = new float[input.Length];
        (int served, int failures, double worst) = (0, 0, 0);
        for (TimeSpan began; (began = clock.Elapsed) < warmUp + span;)
        {
            input[0] = input[^1] = random.Next(100_000);
            try
            {
                await server.ServeAsync(input, output, Math.Max(random.NextInt64(4 * MiB, 32 * MiB), CopyBytes), random.NextDouble() < Forgotten);
            }
            catch (Exception failure) when (failure is OutOfMemoryException or InvalidOperationException)
            {
                failures++;
                await Task.Yield();
                continue;
            }
            if (output[0] != input[0] || output[^1] != input[0])
                throw new InvalidDataException($"A request of \"{Name}\" got another's values.");
            TimeSpan ended = clock.Elapsed;
            served += ended > warmUp && ended < warmUp + span ? 1 : 0;
            worst = began > warmUp ? Math.Max(worst, (ended - began).TotalMilliseconds) : worst;
        }
        return new(served / span.TotalSeconds, 0, worst, failures);
    }

    private sealed record Figures(double Rate, long PeakBytes, double WorstMilliseconds, int Failures)
    {
        /// <summary>The fastest round, with the failures of all.</summary>
        public static Figures Best(IEnumerable<Figures> rounds) =>
            rounds.MaxBy(round => round.Rate)! with { Failures = rounds.Sum(round => round.Failures) };
    }
}

internal sealed class CuPoolServer(Device device, Pool pool, bool rents) : IServer
{
    private readonly nint context = device.Native;

    public async Task ServeAsync(float[] input, float[] output, long activationBytes, bool forgets)
    {
        using DeviceStream stream = rents ? device.RentStream() : device.CreateStream();
        using DeviceBuffer<float> x = await pool.UploadAsync(input, stream);
        using DeviceBuffer<byte> a = pool.AllocateBuffer<byte>(activationBytes, stream);
        DeviceBuffer<byte> b = pool.AllocateBuffer<byte>(activationBytes, stream);
        using DeviceBuffer<float> y = pool.AllocateBuffer<float>(output.Length, stream);
        Server.Compute(context, stream.Native, x.Pointer.Address, a.Pointer.Address, b.Pointer.Address, y.Pointer.Address, x.ByteLength, activationBytes);
        await y.CopyToAsync(output, stream);
        if (!forgets)
            b.Dispose();
    }

    public void Dispose()
    {
    }
}
