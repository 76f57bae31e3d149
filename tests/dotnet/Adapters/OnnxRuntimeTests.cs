using CuPool.OnnxRuntime;
using Microsoft.ML.OnnxRuntime;
using Microsoft.ML.OnnxRuntime.Tensors;

[assembly: CollectionBehavior(DisableTestParallelization = true)]

namespace CuPool.Tests;

/// <summary>These run on GPU 0 if ONNX Runtime's native library has CUDA, and otherwise on the host device.</summary>
public sealed class OnnxRuntimeTests : IDisposable
{
    private const int Width = 64, Hidden = 1024;

    private static readonly bool hasCuda = OrtEnv.Instance().GetAvailableProviders().Contains("CUDAExecutionProvider");
    private static readonly Device device = Device.Open(hasCuda ? 0 : Device.HostOrdinal);
    private static readonly Pool pool = device.CreatePool(new PoolOptions { Name = "sessions" });
    private static readonly RunOptions run = new();

    // Each layer doubles its input, so every result is exact.
    private static readonly byte[] model = OnnxModel.OfLayers([Width, Hidden, Hidden, Width], (_, row, column) => row == column ? 2 : 0);

    public void Dispose()
    {
        pool.Options = pool.Options with { LimitBytes = null };
        pool.Trim();
        Assert.Equal((0, 0), (pool.GetStatistics().LiveBytes, pool.GetStatistics().ReservedBytes));
    }

    private static InferenceSession NewSession()
    {
        using SessionOptions options = new SessionOptions { LogSeverityLevel = OrtLoggingLevel.ORT_LOGGING_LEVEL_FATAL }.UseCuPool(pool);
        return new InferenceSession(model, options);
    }

    private static float[] Values(int rows, int seed) => [.. Enumerable.Range(seed, rows * Width).Select(i => (float)(i % 200))];

    private static void CheckResult(float[] input, ReadOnlySpan<float> result) =>
        Assert.True(result.SequenceEqual(Array.ConvertAll(input, value => 8 * value)));

    private static void Infer(InferenceSession session, int rows, int seed = 0)
    {
        float[] values = Values(rows, seed);
        using var input = OrtValue.CreateTensorValueFromMemory(values, [rows, Width]);
        using IDisposableReadOnlyCollection<OrtValue> results = session.Run(run, ["x"], [input], ["y"]);
        CheckResult(values, results[0].GetTensorDataAsSpan<float>());
    }

    [Fact]
    public void Sessions_that_take_turns_need_the_working_memory_of_one()
    {
        InferenceSession[] sessions = [NewSession(), NewSession(), NewSession(), NewSession()];
        long weights = pool.GetStatistics().LiveBytes;
        Assert.InRange(weights, 4L * model.Length * 9 / 10, 4L * model.Length * 2);
        Infer(sessions[0], 2048);
        long peak = pool.GetStatistics().PeakLiveBytes;
        Array.ForEach(sessions[1..], session => Infer(session, 2048));
        Assert.Equal((weights, peak), (pool.GetStatistics().LiveBytes, pool.GetStatistics().PeakLiveBytes));
        Assert.True(peak > weights + 2048 * Hidden * sizeof(float));
        Array.ForEach(sessions, session => session.Dispose());
    }

    [Fact]
    public void Sessions_that_run_and_begin_at_once_are_each_right() => Parallel.For(0, 4, thread =>
    {
        for (int round = 0; round < 3; round++)
        {
            using InferenceSession session = NewSession();
            for (int i = 0; i < 10; i++)
                Infer(session, 1 + 37 * i, seed: 10 * thread + i);
        }
    });

    [Fact]
    public void At_the_limit_a_run_or_a_new_session_throws_and_the_next_run_works()
    {
        List<Exception> reported = [];
        CuPoolLibrary.CallbackFailed += reported.Add;
        using InferenceSession session = NewSession();
        pool.Options = pool.Options with { LimitBytes = pool.GetStatistics().LiveBytes + (1 << 20) };
        Assert.Contains("alloc", Assert.Throws<OnnxRuntimeException>(() => Infer(session, 2048)).Message);
        Assert.Throws<OnnxRuntimeException>(NewSession);
        Infer(session, 16);
        CuPoolLibrary.CallbackFailed -= reported.Add;
        Assert.Equal(2, reported.Count(failure => failure is DeviceOutOfMemoryException && failure.Message.Contains("\"sessions\"")));
    }

    [Fact]
    public void A_tensor_of_more_bytes_than_a_long_can_count_is_refused()
    {
        using InferenceSession session = NewSession();
        using var place = new OrtMemoryInfo(hasCuda ? "Cuda" : "Cpu", OrtAllocatorType.DeviceAllocator, 0, OrtMemType.Default);
        using var allocator = new OrtAllocator(session, place);
        long blocks = pool.GetStatistics().AllocationCount;
        OrtValue.CreateAllocatedTensorValue(allocator, TensorElementType.Float, [1]).Dispose();
        Assert.Throws<OnnxRuntimeException>(() => OrtValue.CreateAllocatedTensorValue(allocator, TensorElementType.Float, [1L << 61]).Dispose());
        Assert.Equal(blocks + 1, pool.GetStatistics().AllocationCount);
    }

    [Fact]
    public void A_run_causes_no_collection_which_could_destroy_its_arguments()
    {
        using InferenceSession session = NewSession();
        using var input = OrtValue.CreateTensorValueFromMemory(Values(2048, 0), [2048, Width]);
        pool.Options = pool.Options with { LimitBytes = 2 * pool.GetStatistics().LiveBytes + (4 << 20) };
        GC.Collect();
        int collections = GC.CollectionCount(0);
        Assert.Throws<OnnxRuntimeException>(() => session.Run(run, ["x"], [input], ["y"]));
        Assert.Equal(collections, GC.CollectionCount(0));
    }

    [Fact]
    public void Buffers_are_bound_with_no_copy_and_live_as_long_as_the_binding()
    {
        using InferenceSession session = NewSession();
        using Pool other = device.CreatePool();
        using DeviceStream stream = device.RentStream(nonBlocking: true);
        float[] values = Values(5, 3);
        using DeviceBuffer<float> y = other.AllocateBuffer<float>(values.Length, stream);
        using (OrtIoBinding binding = session.CreateIoBinding())
        {
            using (DeviceBuffer<float> x = other.AllocateBuffer<float>(values.Length, stream))
            {
                _ = x.CopyFromAsync(values);
                using OrtValue input = x.AsOrtValue(5, Width), output = y.AsOrtValue(5, Width);
                binding.BindInput("x", input);
                binding.BindOutput("y", output);
            }
            Assert.Equal(2, other.GetStatistics().LiveBlocks);
            session.RunWithBinding(run, binding);
        }
        Assert.Equal(1, other.GetStatistics().LiveBlocks);
        CheckResult(values, y.ToArray());
    }

    [Fact]
    public async Task A_buffer_of_a_GPU_is_described_as_such_once_its_stream_has_finished()
    {
        using Device gpu = Device.Open(0);
        using DeviceStream stream = gpu.CreateStream(nonBlocking: true);
        using DeviceBuffer<Half> buffer = gpu.Pool.AllocateBuffer<Half>(6, stream);
        using DeviceBuffer<long> pinned = gpu.PinnedPool.AllocateBuffer<long>(1, stream);
        Task copy = buffer.CopyFromAsync(new Half[6]);
        using OrtValue value = buffer.AsOrtValue(2, 3), scalar = pinned.AsOrtValue();
        Assert.True(copy.IsCompleted);
        await copy;
        Assert.Equal(("Cuda", "Cpu"), (value.GetTensorMemoryInfo().Name, scalar.GetTensorMemoryInfo().Name));
        Assert.Equal([2, 3], value.GetTensorTypeAndShape().Shape);
        Assert.Equal(TensorElementType.Float16, value.GetTensorTypeAndShape().ElementDataType);
    }

    [Fact]
    public void A_forgotten_tensor_lets_its_buffer_go_and_an_empty_one_works()
    {
        using InferenceSession session = NewSession();
        using (DeviceBuffer<float> none = pool.AllocateBuffer<float>(0))
        using (OrtValue empty = none.AsOrtValue(0, Width))
            session.Run(run, ["x"], [empty], ["y"]).Dispose();
        pool.Options = pool.Options with { LimitBytes = pool.GetStatistics().LiveBytes + 1000 };
        for (int i = 0; i < 5; i++)
            Forget();
        GC.Collect();
        GC.WaitForPendingFinalizers();

        static void Forget() => pool.AllocateBuffer<byte>(600).AsOrtValue(600);
    }

    [Fact]
    public void Mistakes_are_refused_by_name()
    {
        NewSession().Dispose();
        using var options = new SessionOptions();
        using Device gpu = Device.Open(0);
        using DeviceBuffer<byte> bytes = pool.AllocateBuffer<byte>(9), odd = bytes.Slice(1);
        using DeviceBuffer<int> misaligned = odd.Cast<int>();
        using DeviceBuffer<Guid> guids = pool.AllocateBuffer<Guid>(1);
        Assert.Contains("\"sessions\"", Assert.Throws<InvalidOperationException>(() => options.UseCuPool(device.Pool)).Message);
        Assert.Contains("host's memory", Assert.Throws<ArgumentException>(() => options.UseCuPool(gpu.PinnedPool)).Message);
        foreach (string key in new[] { "user_compute_stream", "enable_cuda_graph", "gpu_mem_limit" })
            Assert.Contains(key, Assert.Throws<ArgumentException>(() => options.UseCuPool(pool, new Dictionary<string, string> { [key] = "1" })).Message);
        Assert.Contains("[2, 5]", Assert.Throws<ArgumentException>(() => bytes.AsOrtValue(2, 5)).Message);
        Assert.Contains("[-3, -3]", Assert.Throws<ArgumentException>(() => bytes.AsOrtValue(-3, -3)).Message);
        Assert.Contains("multiple of 4", Assert.Throws<ArgumentException>(() => misaligned.AsOrtValue(2)).Message);
        Assert.Contains("Guid", Assert.Throws<NotSupportedException>(() => guids.AsOrtValue(1)).Message);
        if (!hasCuda)
            Assert.Contains("Microsoft.ML.OnnxRuntime.Gpu", Assert.Throws<NotSupportedException>(() => options.UseCuPool(gpu.Pool)).Message);
    }
}
