namespace CuPool.TorchSharp;

/// <summary>CuPool as TorchSharp's allocator of GPU memory.</summary>
public static unsafe class CuPoolTorch
{
    private const int PatienceMilliseconds = 1000;

    // The lock for writing the next two fields. The pools are keyed by ordinal, and are never disposed. Their dictionary
    // is replaced and never changed, so a reader needs no lock.
    private static readonly object gate = new();
    private static volatile Dictionary<int, Pool> pools = [];
    private static volatile bool installed;

    /// <summary>
    /// Makes CuPool the allocator, for good. Call it before any other use of TorchSharp. Each GPU gets the given pool
    /// that is on it, or else its default pool, which is made expandable unless it exists already.
    /// </summary>
    /// <exception cref="PlatformNotSupportedException">This is not Linux x64.</exception>
    /// <exception cref="NotSupportedException">The libtorch is of another version than TorchSharp's, or has no CUDA.</exception>
    /// <exception cref="InvalidOperationException">It comes too late, or has been called before.</exception>
    public static void Install(params Pool[] pools)
    {
        ArgumentNullException.ThrowIfNull(pools);
        int[] ordinals = Array.ConvertAll(pools, OrdinalOf);
        if (ordinals.Distinct().Count() < ordinals.Length)
            throw new ArgumentException("Two pools are on the same GPU; pass one for each.", nameof(pools));
        lock (gate)
        {
            if (installed)
                throw new InvalidOperationException("CuPool is TorchSharp's allocator already; call Install once.");
            var native = NativeAllocator.Load();
            var install = (delegate* unmanaged<delegate* unmanaged<int, ulong>, delegate* unmanaged<ulong, long, void>, int>)native.Find("install");
            if (!CollectionGuard.TryStart(native) || install(&OpenPool, &Pace) == 0)
                throw new InvalidOperationException("TorchSharp has been used already; call Install before the first tensor is made.");
            installed = true;
            for (int i = 0; i < pools.Length; i++)
                Add(ordinals[i], pools[i].Share());
        }
    }

    /// <summary>
    /// A new object for the pool that serves a GPU, which has its statistics and its limits. Disposing it affects no tensor.
    /// </summary>
    public static Pool GetPool(int ordinal = 0) => PoolFor(ordinal).Share();

    /// <summary>Collects the tensors that were forgotten, and gives all unused memory back to the GPUs. It waits for their work.</summary>
    public static void EmptyCache()
    {
        CheckInstalled();
        FinalizerWait.Collect(GC.MaxGeneration, PatienceMilliseconds);
        foreach (Pool pool in pools.Values)
            pool.Trim();
    }

    private static int OrdinalOf(Pool pool)
    {
        using Device device = Device.Of(pool);
        device.CheckServesRuntime(pool, "TorchSharp");
        return device.Info.Ordinal != Device.HostOrdinal ? device.Info.Ordinal
            : throw new ArgumentException($"Pool \"{pool.Name}\" is the host's; give TorchSharp one of a GPU.", nameof(pool));
    }

    private static void CheckInstalled()
    {
        if (!installed)
            throw new InvalidOperationException("CuPool is not TorchSharp's allocator; call Install first.");
    }

    private static Pool PoolFor(int ordinal)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(ordinal);
        lock (gate)
        {
            CheckInstalled();
            if (!pools.ContainsKey(ordinal))
            {
                Check(cupool_prefer_expandable());
                using Device device = Device.Open(ordinal);
                Add(ordinal, device.Pool.Share());
            }
            return pools[ordinal];
        }
    }

    // libtorch uses a capture's memory outside the graph, and reads a block on other streams without telling its
    // allocator. It also expects its GPUs to reach each other's memory once it has enabled peer access, which does not
    // cover a pool.
    private static void Add(int ordinal, Pool pool)
    {
        PoolOptions options = pool.Options;
        pool.Options = options with { Flags = options.Flags | PoolFlags.OrdinaryInCapture | PoolFlags.UnmarkedStreams };
        foreach ((int otherOrdinal, Pool other) in pools)
        {
            Grant(pool, otherOrdinal);
            Grant(other, ordinal);
        }
        pools = new(pools) { [ordinal] = pool };
    }

    // The grant is refused if the two GPUs are not peers. That is no error: copies then use cudaMemcpyPeerAsync.
    private static void Grant(Pool pool, int ordinal)
    {
        int status = cupool_pool_set_access(pool.Handle, ordinal, CUPOOL_ACCESS_READ_WRITE);
        Check(status == CUPOOL_ERROR_NOT_SUPPORTED ? CUPOOL_OK : status, pool);
    }

    [UnmanagedCallersOnly]
    private static ulong OpenPool(int ordinal)
    {
        try
        {
            return PoolFor(ordinal).Handle;
        }
        catch (Exception failure)
        {
            CuPoolLibrary.Report(failure);
            return 0;
        }
    }

    [UnmanagedCallersOnly]
    private static void Pace(ulong handle, long bytes)
    {
        try
        {
            foreach (Pool pool in pools.Values)
                if (pool.Handle == handle)
                    pool.Pace(bytes);
        }
        catch (Exception failure)
        {
            CuPoolLibrary.Report(failure);
        }
    }
}
