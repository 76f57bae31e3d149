using Microsoft.ML.OnnxRuntime;

namespace CuPool.OnnxRuntime;

/// <summary>Puts ONNX Runtime's sessions on a pool.</summary>
public static class SessionOptionsExtensions
{
    private const string SharedStream = "every session of a pool runs on the one stream that its blocks are on";
    private const string NoArena = "the pool takes the place of that allocator; set its LimitBytes or MaxReservedBytes";

    private static readonly Dictionary<string, string> refusals = new()
    {
        ["device_id"] = "the session runs on the pool's GPU",
        ["has_user_compute_stream"] = SharedStream,
        ["user_compute_stream"] = SharedStream,
        ["do_copy_in_default_stream"] = SharedStream,
        ["enable_cuda_graph"] = SharedStream + ", so a capture would take in the others' work",
        ["gpu_mem_limit"] = NoArena,
        ["arena_extend_strategy"] = NoArena,
        ["gpu_external_alloc"] = NoArena,
        ["gpu_external_free"] = NoArena,
        ["gpu_external_empty_cache"] = NoArena,
    };

    /// <summary>
    /// Makes sessions with these options take their memory from a pool. For a GPU's pool it also adds the CUDA execution
    /// provider, on the stream that the pool's blocks are on, so call it in place of <c>AppendExecutionProvider_CUDA</c>.
    /// </summary>
    /// <param name="options">The options of one session or of many.</param>
    /// <param name="pool">It serves every session on its device from now on, and may be disposed at any time.</param>
    /// <param name="cudaOptions">The provider's other options, such as <c>cudnn_conv_algo_search</c>.</param>
    /// <returns>The same options.</returns>
    /// <exception cref="InvalidOperationException">Another pool of that device serves ONNX Runtime already.</exception>
    public static SessionOptions UseCuPool(this SessionOptions options, Pool pool, IReadOnlyDictionary<string, string>? cudaOptions = null)
    {
        ArgumentNullException.ThrowIfNull(options);
        ArgumentNullException.ThrowIfNull(pool);
        Dictionary<string, string> settings = cudaOptions is null ? [] : new(cudaOptions);
        if (settings.Keys.FirstOrDefault(refusals.ContainsKey) is { } refused)
            throw new ArgumentException($"Leave out {refused}: {refusals[refused]}.", nameof(cudaOptions));
        using Device device = Device.Of(pool);
        device.CheckServesRuntime(pool, "ONNX Runtime");
        int ordinal = device.Info.Ordinal;
        SharedAllocator.Register(pool, device, stream =>
        {
            if (ordinal != Device.HostOrdinal)
                AppendCuda(options, settings, ordinal, stream);
        });
        options.AddSessionConfigEntry("session.use_env_allocators", "1");
        return options;
    }

    private static void AppendCuda(SessionOptions options, Dictionary<string, string> settings, int ordinal, DeviceStream stream)
    {
        if (!OrtEnv.Instance().GetAvailableProviders().Contains("CUDAExecutionProvider"))
            throw new NotSupportedException("This ONNX Runtime has no CUDA; use the package Microsoft.ML.OnnxRuntime.Gpu, or a pool of Device.Host.");
        settings["device_id"] = $"{ordinal}";
        settings["has_user_compute_stream"] = "1";
        settings["user_compute_stream"] = $"{stream.Native}";
        using var cuda = new OrtCUDAProviderOptions();
        cuda.UpdateOptions(settings);
        options.AppendExecutionProvider_CUDA(cuda);
    }
}
