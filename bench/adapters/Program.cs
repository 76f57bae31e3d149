// Measures ONNX Runtime and TorchSharp on their own allocators and on CuPool, and prints a Markdown table. Each run has a
// process of its own, which is this program with the work and the allocator as its arguments.
using System.Diagnostics;
using System.Runtime.InteropServices;
using CuPool;
using CuPool.OnnxRuntime;
using CuPool.Tests;
using CuPool.TorchSharp;
using Microsoft.ML.OnnxRuntime;
using TorchSharp;

const int Rounds = 2;
const string Sessions = "four ONNX Runtime sessions, 40 runs", Training = "TorchSharp, 100 training steps";

if (args is [string chosen, string contender])
{
    using Device gpu = Device.Open(0);
    long free = gpu.GetMemory().FreeBytes;
    (double seconds, double result) = chosen == Sessions ? RunSessions(gpu, contender == "CuPool") : Train(contender == "CuPool");
    // No contender has given anything back yet.
    Console.Write($"{seconds} {(free - gpu.GetMemory().FreeBytes) >> 20} {result}");
    return;
}

Console.WriteLine("\n| work | allocator | seconds | device memory, MiB | the same results |\n|---|---|--:|--:|---|");
string[] allocators = ["its own", "CuPool"];
foreach (string work in new[] { Sessions, Training })
{
    double[][][] turns = [.. Enumerable.Range(0, Rounds).Select(_ => Array.ConvertAll(allocators, allocator => Measure(work, allocator)))];
    for (int i = 0; i < allocators.Length; i++)
    {
        double[][] runs = Array.ConvertAll(turns, turn => turn[i]);
        Console.WriteLine(runs.Any(run => run.Length == 0) ? $"| {work} | {allocators[i]} | failed | | |"
            : $"| {work} | {allocators[i]} | {runs.Min(run => run[0]):F3} | {runs.Max(run => run[1])} | " +
                $"{(runs.All(run => run[2] == turns[0][0].ElementAtOrDefault(2)) ? "yes" : "no")} |");
    }
}

static double[] Measure(string work, string allocator)
{
    var start = new ProcessStartInfo(Environment.ProcessPath!, [typeof(OnnxModel).Assembly.Location, work, allocator]) { RedirectStandardOutput = true };
    using Process child = Process.Start(start)!;
    return Array.ConvertAll(child.StandardOutput.ReadToEnd().Split(' ', StringSplitOptions.RemoveEmptyEntries), double.Parse);
}

// The sessions take turns, with batches of 4,096 to 32,768 rows. They are left open, so that their memory is counted.
static (double, double) RunSessions(Device gpu, bool onCuPool)
{
    const int Width = 256, Hidden = 4096, MaxRows = 32_768;
    byte[] model = OnnxModel.OfLayers([Width, Hidden, Hidden, Width], (layer, row, column) => ((row * 31 + column * 17 + layer) % 101 - 50) / 1000f);
    using SessionOptions options = onCuPool ? new SessionOptions().UseCuPool(gpu.Pool) : SessionOptions.MakeSessionOptionWithCudaProvider();
    InferenceSession[] sessions = [.. Enumerable.Range(0, 4).Select(_ => new InferenceSession(model, options))];
    GCHandle.Alloc(sessions);
    var random = new Random(1);
    float[] values = [.. Enumerable.Range(0, MaxRows * Width).Select(_ => random.NextSingle())];
    using var run = new RunOptions();
    Array.ForEach(sessions, session => Infer(session, 4));
    var clock = Stopwatch.StartNew();
    double sum = Enumerable.Range(0, 40).Sum(i => Infer(sessions[i % sessions.Length], random.Next(MaxRows / 8, MaxRows)));
    return (clock.Elapsed.TotalSeconds, sum);

    double Infer(InferenceSession session, int rows)
    {
        using var input = OrtValue.CreateTensorValueFromMemory(OrtMemoryInfo.DefaultInstance, values.AsMemory(0, rows * Width), [rows, Width]);
        using IDisposableReadOnlyCollection<OrtValue> results = session.Run(run, ["x"], [input], ["y"]);
        ReadOnlySpan<float> y = results[0].GetTensorDataAsSpan<float>();
        return y[0] + y[y.Length / 2] + y[^1];
    }
}

// Each step has a larger batch than the last.
static (double, double) Train(bool onCuPool)
{
    const int Width = 2048, WarmUp = 5;
    if (onCuPool)
        CuPoolTorch.Install();
    // The GPU's generator can be seeded only once CUDA has started.
    torch.ones(1, device: torch.CUDA).Dispose();
    torch.manual_seed(1);
    torch.cuda.manual_seed_all(1);
    using var network = torch.nn.Sequential(torch.nn.Linear(Width, 2 * Width), torch.nn.ReLU(), torch.nn.Linear(2 * Width, Width)).to(torch.CUDA);
    using var optimizer = torch.optim.Adam(network.parameters());
    var clock = new Stopwatch();
    double sum = 0;
    for (int step = 0; step < WarmUp + 100; step++)
    {
        if (step == WarmUp)
            clock.Start();
        using DisposeScope scope = torch.NewDisposeScope();
        torch.Tensor x = torch.randn(256 + 37 * step, Width, device: torch.CUDA), loss = torch.nn.functional.mse_loss(network.call(x), x);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        sum += loss.item<float>();
    }
    return (clock.Elapsed.TotalSeconds, sum);
}
