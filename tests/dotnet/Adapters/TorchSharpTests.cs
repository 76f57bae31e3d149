using System.Diagnostics;
using System.Runtime.InteropServices;
using CuPool.TorchSharp;
using TorchSharp;
using static TorchSharp.torch;

namespace CuPool.Tests;

public class TorchSharpTests
{
    public static TheoryData<string> Cases => [.. typeof(TorchCases).GetMethods().Select(method => method.Name).Where(name => name.Contains('_'))];

    [Theory, MemberData(nameof(Cases))]
    public void A_case_passes(string name) => Assert.Equal("", Run(name));

    [Fact]
    public void Training_gives_the_losses_of_libtorchs_own_allocator()
    {
        string expected = Run(nameof(TorchCases.TrainAlone));
        Assert.Equal(20, expected.Split(' ').Distinct().Count());
        Assert.Equal(expected, Run(nameof(TorchCases.TrainOnCuPool)));
    }

    private static string Run(string name)
    {
        var start = new ProcessStartInfo(Environment.ProcessPath!, [typeof(TorchCases).Assembly.Location, "case", name])
        {
            RedirectStandardOutput = true,
            // Only optimized code lets a temporary die in the middle of a call.
            Environment = { ["DOTNET_TieredCompilation"] = "0", ["OMP_NUM_THREADS"] = "1" },
        };
        using Process child = Process.Start(start)!;
        string output = child.StandardOutput.ReadToEnd();
        child.WaitForExit();
        Assert.Equal(0, child.ExitCode);
        return output;
    }
}

/// <summary>
/// With a real GPU these use its tensors. On the simulated driver, the library that TEST_STAND_IN names takes the place of
/// libtorch's for CUDA, and sends the CPU's tensors through the installed allocator to a managed pool.
/// </summary>
public static class TorchCases
{
    private const int MiB = 1 << 20;

    private static readonly string? standIn = Environment.GetEnvironmentVariable("TEST_STAND_IN");

    private static torch.Device Place => standIn is null ? CUDA : CPU;

    public static void TrainAlone() => Train();

    public static void TrainOnCuPool()
    {
        using Pool pool = Install();
        Train();
        Assert.True(pool.GetStatistics().AllocationCount > 200);
    }

    public static void Statistics_a_limit_and_emptying_the_cache()
    {
        using Pool pool = Install();
        pool.Options = pool.Options with { LimitBytes = 100 * MiB };
        using (Tensor kept = ones(16 * MiB, device: Place))
        {
            Assert.Equal(64 * MiB, pool.GetStatistics().LiveBytes);
            Assert.Contains("out of memory", Assert.Throws<ExternalException>(() => kept.relu()).Message);
            Forget(kept[..MiB]);
        }
        CuPoolTorch.EmptyCache();
        Assert.Equal((0, 0), (pool.GetStatistics().LiveBytes, pool.GetStatistics().ReservedBytes));
    }

    public static void Forgotten_tensors_are_collected_long_before_the_limit()
    {
        using Pool pool = Install();
        pool.Options = pool.Options with { LimitBytes = 256 * MiB };
        using Tensor x = ones(MiB / 4, device: Place);
        for (int i = 0; i < 1000; i++)
            Forget(x);
        Assert.InRange(pool.GetStatistics().PeakLiveBytes, 0, 64 * MiB);
    }

    // The limit makes many an operation collect, while its own argument is garbage.
    public static void A_collection_in_an_operation_spares_its_arguments()
    {
        using Pool pool = Install();
        foreach (int floats in new[] { 1000, MiB })
        {
            using Tensor x = ones(floats, device: Place);
            CuPoolTorch.EmptyCache();
            pool.Options = pool.Options with { LimitBytes = 12 * floats * sizeof(float) };
            for (int i = 0; i < 60; i++)
                Assert.Equal(-2f * (i + 1) * floats, Chain(x, i));
            pool.Options = pool.Options with { LimitBytes = null };
        }
        Assert.True(GC.CollectionCount(1) > 40);

        static float Chain(Tensor x, int i) => x.add(i).relu().neg().mul(2).flip(0).sum().item<float>();
    }

    public static void With_no_pool_each_GPU_gets_an_expandable_one()
    {
        LoadStandIn();
        Assert.Contains("Install first", Assert.Throws<InvalidOperationException>(() => CuPoolTorch.GetPool()).Message);
        CuPoolTorch.Install();
        CuPoolTorch.GetPool().Dispose();
        using Pool first = CuPoolTorch.GetPool(), last = CuPoolTorch.GetPool(Device.Count - 1);
        Assert.True(first.Options.Expandable && first.Options.Flags.HasFlag(PoolFlags.UnmarkedStreams) && last.GetAccess(0));
        Assert.Contains("already", Assert.Throws<InvalidOperationException>(() => CuPoolTorch.Install()).Message);
    }

    public static void A_call_after_the_first_tensor_is_refused()
    {
        LoadStandIn();
        ones(1, device: Place).Dispose();
        for (int i = 0; i < 2; i++)
            Assert.Contains("used already", Assert.Throws<InvalidOperationException>(() => CuPoolTorch.Install()).Message);
        Assert.Equal(3, ones(3, device: Place).sum().item<float>());
    }

    public static void Wrong_pools_and_a_libtorch_without_CUDA_are_refused()
    {
        using Device gpu = Device.Open(0), host = Device.Host;
        Assert.Contains("host's", Assert.Throws<ArgumentException>(() => CuPoolTorch.Install(host.Pool)).Message);
        Assert.Contains("host's", Assert.Throws<ArgumentException>(() => CuPoolTorch.Install(gpu.PinnedPool)).Message);
        Assert.Contains("same GPU", Assert.Throws<ArgumentException>(() => CuPoolTorch.Install(gpu.Pool, gpu.Pool)).Message);
        if (standIn is not null)
            Assert.Contains("2.10 without CUDA", Assert.Throws<NotSupportedException>(() => CuPoolTorch.Install()).Message);
    }

    private static nint LoadStandIn()
    {
        // It needs libtorch, which TorchSharp loads on its first use.
        TryInitializeDeviceType(DeviceType.CPU);
        return standIn is null ? 0 : NativeLibrary.Load(standIn);
    }

    private static unsafe Pool Install()
    {
        nint library = LoadStandIn();
        if (library == 0)
        {
            CuPoolTorch.Install();
            return CuPoolTorch.GetPool();
        }
        using Device gpu = Device.Open(0);
        using Pool managed = gpu.CreatePool(new PoolOptions { Memory = MemoryKind.Managed });
        CuPoolTorch.Install(managed);
        ((delegate* unmanaged<void>)NativeLibrary.GetExport(library, "stand_in_serve_cpu_tensors"))();
        return CuPoolTorch.GetPool();
    }

    [System.Runtime.CompilerServices.MethodImpl(System.Runtime.CompilerServices.MethodImplOptions.NoInlining)]
    private static void Forget(Tensor x) => x.relu();

    private static void Train()
    {
        manual_seed(1);
        using var network = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64)).to(Place);
        using var optimizer = optim.Adam(network.parameters());
        Console.Write(string.Join(' ', Enumerable.Range(0, 20).Select(step =>
        {
            using DisposeScope scope = NewDisposeScope();
            Tensor x = randn(64 + 37 * step, 64).to(Place), loss = nn.functional.mse_loss(network.call(x), x);
            optimizer.zero_grad();
            loss.backward();
            optimizer.step();
            return loss.item<float>();
        })));
    }
}
