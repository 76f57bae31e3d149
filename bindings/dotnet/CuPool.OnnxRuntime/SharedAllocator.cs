using Microsoft.ML.OnnxRuntime;

namespace CuPool.OnnxRuntime;

/// <summary>The allocator that ONNX Runtime's environment has for one device: a pool, and the stream of its blocks.</summary>
/// <remarks>
/// ONNX Runtime frees a block while kernels that use it are still queued, and does not say on which stream. That is safe
/// only if the next owner's work goes on the same stream, so all sessions and all blocks share one. It is a blocking
/// stream, because a new session copies its weights on the default stream, into blocks that another session may only
/// just have freed.
/// </remarks>
internal sealed unsafe class SharedAllocator
{
    // Some of the CPU's kernels read a little past the end of a tensor.
    private const int HostPadding = 64;

    // Both are keyed by ordinal, and guarded by the lock on `registered`. A session may outlive anything else, so nothing
    // in them is ever released.
    private static readonly Dictionary<int, SharedAllocator> registered = [];
    private static readonly Dictionary<int, OrtMemoryInfo> infos = [];

    private readonly Pool pool;
    private readonly int padding;
    private OrtEnv? environment;

    private SharedAllocator(Pool pool, Device device)
    {
        Stream = device.CreateStream();
        this.pool = pool.Share();
        padding = device.Info.Ordinal == Device.HostOrdinal ? HostPadding : 0;
    }

    public DeviceStream Stream { get; }

    /// <summary>How ONNX Runtime describes a GPU's memory, or the host's.</summary>
    public static OrtMemoryInfo InfoFor(int ordinal)
    {
        lock (registered)
        {
            return infos.TryGetValue(ordinal, out OrtMemoryInfo? info) ? info : infos[ordinal] =
                new(ordinal == Device.HostOrdinal ? "Cpu" : "Cuda", OrtAllocatorType.DeviceAllocator, Math.Max(ordinal, 0), OrtMemType.Default);
        }
    }

    public static SharedAllocator? Find(int ordinal)
    {
        lock (registered)
            return registered.GetValueOrDefault(ordinal);
    }

    /// <summary>
    /// Calls <paramref name="prepare"/> with the sessions' stream, and then registers the pool for its device if that is
    /// still to do. If <paramref name="prepare"/> throws, nothing is registered.
    /// </summary>
    public static void Register(Pool pool, Device device, Action<DeviceStream> prepare)
    {
        int ordinal = device.Info.Ordinal;
        lock (registered)
        {
            // A program may dispose the environment, and the next one then has no allocator.
            OrtEnv environment = OrtEnv.Instance();
            if (Find(ordinal) is { } known && known.environment == environment)
            {
                if (known.pool.Id != pool.Id)
                    throw new InvalidOperationException(
                        $"ONNX Runtime has one allocator for each device, and pool \"{known.pool.Name}\" is this one's; pass that pool.");
                prepare(known.Stream);
                return;
            }
            var allocator = new SharedAllocator(pool, device) { environment = environment };
            try
            {
                prepare(allocator.Stream);
                OrtApi.RegisterAllocator(environment, allocator.ToNative(ordinal));
            }
            catch
            {
                allocator.pool.Dispose();
                throw;
            }
            registered[ordinal] = allocator;
        }
    }

    private NativeAllocator* ToNative(int ordinal)
    {
        NativeAllocator* native = NativeAllocator.Create(InfoFor(ordinal));
        native->Allocate = Thunk.Create();
        native->TryAllocate = &TryAllocate;
        native->Thrower = OrtApi.DefaultAllocator;
        native->Free = &Free;
        native->State = (ulong)Lifetime.Root(this);
        return native;
    }

    [UnmanagedCallersOnly]
    private static ulong TryAllocate(NativeAllocator* native, nuint bytes)
    {
        var self = (SharedAllocator)GCHandle.FromIntPtr((nint)native->State).Target!;
        // ONNX Runtime's C# does not keep a run's session or options alive, so a collection now could finalize them.
        PoolState.IsUnsafeToCollect = true;
        try
        {
            // Null means failure, so even an empty tensor gets a block.
            return self.pool.Allocate(Math.Max(checked((long)bytes + self.padding), 1), self.Stream).Address;
        }
        catch (Exception failure)
        {
            CuPoolLibrary.Report(failure);
            return 0;
        }
        finally
        {
            PoolState.IsUnsafeToCollect = false;
        }
    }

    [UnmanagedCallersOnly]
    private static void Free(NativeAllocator* native, ulong address) => cupool_free(address, 0);
}
