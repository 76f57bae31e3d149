using System.Runtime.CompilerServices;

namespace CuPool;

/// <summary>An allocation that is short of memory.</summary>
public sealed class PressureEventArgs : EventArgs
{
    internal PressureEventArgs(long poolId, long bytes, int round) => (PoolId, Bytes, Round) = (poolId, bytes, round);

    /// <summary>The <see cref="Pool.Id"/> of its pool.</summary>
    public long PoolId { get; }

    /// <summary>What it asks for.</summary>
    public long Bytes { get; }

    /// <summary>How often the event has been raised for it before.</summary>
    public int Round { get; }
}

/// <summary>What every object for one native pool shares: its pressure hook, its pacer, and its place in the metrics.</summary>
internal sealed unsafe class PoolState
{
    private const int Batch = 1 << 20;

    // By id. It also guards each state's handles. No thread waits for a finalizer while it holds it.
    private static readonly Dictionary<long, WeakReference<PoolState>> states = [];
    private static int countAtSweep;

    // The pool's handles, of which some may have been released. The library refuses those, and none keeps the pool open.
    private readonly List<ulong> handles = [];
    private readonly long id;
    private readonly Collector collector;
    private readonly Pacer pacer = new();
    private int liveHandles;
    private PressureHook? hook;

    private PoolState(Pool pool, int ordinal)
    {
        id = pool.Id;
        collector = new Collector(() => Measure() is { } now ? now.AllocationCount + now.FreeCount : null);
        Tags = [new("cupool.pool.name", pool.Name), new("cupool.pool.id", id), new("cupool.device", ordinal)];
    }

    public event EventHandler<PressureEventArgs>? Pressure;

    public bool Collects { get; set; } = true;

    /// <summary>Set while this thread is in a native call whose arguments a collection could destroy.</summary>
    [field: ThreadStatic]
    public static bool IsUnsafeToCollect { get; set; }

    public KeyValuePair<string, object?>[] Tags { get; }

    public static PoolState Join(Pool pool, int ordinal)
    {
        PoolMetrics.Start();
        lock (states)
        {
            if (!states.TryGetValue(pool.Id, out var known) || !known.TryGetTarget(out PoolState? state))
            {
                state = new PoolState(pool, ordinal);
                known = new WeakReference<PoolState>(state);
                if (!Lifetime.IsUnloading)
                    state.Hook(pool, known);
                states[pool.Id] = known;
                Sweep();
            }
            if (state.handles.Count >= 2 * state.liveHandles)
            {
                state.handles.RemoveAll(handle => !IsLive(handle));
                state.liveHandles = state.handles.Count;
            }
            state.handles.Add(pool.Handle);
            return state;
        }
    }

    /// <summary>
    /// Comes before an allocation, and may collect garbage. Threads on their own streams share no counter, so the pacer
    /// hears of a stream's small blocks in batches.
    /// </summary>
    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    public void Pace(DeviceStream stream, ulong bytes)
    {
        if ((stream.Allowance -= (long)bytes) < 0)
            Renew(stream);
    }

    /// <summary>Tells the pacer of so many bytes, and may collect garbage.</summary>
    public void Pace(long bytes)
    {
        if (Collects && !Lifetime.IsUnloading && pacer.Count(bytes) && !IsUnsafeToCollect && FindLiveHandle() is not 0 and ulong pool)
            pacer.Look(pool);
    }

    /// <summary>The figures of each pool that is still open.</summary>
    public static List<(PoolState State, PoolStatistics Statistics)> MeasureAll()
    {
        var measured = new List<(PoolState, PoolStatistics)>();
        foreach (PoolState state in All())
            if (state.Measure() is { } statistics)
                measured.Add((state, statistics));
        return measured;
    }

    /// <summary>
    /// For an unload. A hook keeps this assembly loaded until its state is collected, and that never happens
    /// to the state of a pool in a static field.
    /// </summary>
    public static void UnhookAll() => All().ForEach(state => state.hook?.Dispose());

    [MethodImpl(MethodImplOptions.NoInlining)]
    private void Renew(DeviceStream stream)
    {
        long bytes = Batch - Math.Clamp(stream.Allowance, int.MinValue * (long)Batch, 0);
        stream.Allowance = Batch;
        Pace(bytes);
    }

    private static List<PoolState> All()
    {
        var all = new List<PoolState>();
        lock (states)
        {
            foreach (WeakReference<PoolState> known in states.Values)
                if (known.TryGetTarget(out PoolState? state))
                    all.Add(state);
        }
        return all;
    }

    /// <summary>Null if every object for the pool has been disposed.</summary>
    private PoolStatistics? Measure()
    {
        var stats = Sized<cupool_pool_stats>();
        return cupool_pool_get_stats(FindLiveHandle(), &stats) == CUPOOL_OK ? new PoolStatistics(stats) : null;
    }

    private ulong FindLiveHandle()
    {
        lock (states)
            return handles.FindLast(IsLive);
    }

    private static bool IsLive(ulong handle)
    {
        var info = Sized<cupool_pool_info>();
        return cupool_pool_get_info(handle, &info) == CUPOOL_OK;
    }

    private static void Sweep()
    {
        if (states.Count < 2 * countAtSweep)
            return;
        foreach ((long id, WeakReference<PoolState> known) in states)
            if (!known.TryGetTarget(out _))
                states.Remove(id);
        countAtSweep = states.Count;
    }

    private void Hook(Pool pool, WeakReference<PoolState> self)
    {
        nint root = Lifetime.Root(self);
        var options = Sized<cupool_pressure_options>() with
        {
            relieve = &Relieve,
            release = &Unroot,
            user_data = (void*)root,
        };
        ulong added;
        int status = cupool_pool_on_pressure(pool.Handle, &options, &added);
        if (status != CUPOOL_OK)
            Lifetime.Unroot(root);
        Check(status, pool);
        hook = new PressureHook(added);
    }

    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)])]
    private static void Unroot(void* root, ulong address, ulong bytes) => Lifetime.Unroot((nint)root);

    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)])]
    private static void Relieve(void* root, ulong bytes, uint round)
    {
        if (!((WeakReference<PoolState>)GCHandle.FromIntPtr((nint)root).Target!).TryGetTarget(out PoolState? state))
            return;
        var shortage = new PressureEventArgs(state.id, (long)bytes, (int)round);
        Delegate[] handlers = state.Pressure?.GetInvocationList() ?? [];
        foreach (Delegate handler in handlers)
            CuPoolLibrary.RunCallback(() => ((EventHandler<PressureEventArgs>)handler)(null, shortage));
        if (state.Collects && !IsUnsafeToCollect)
            CuPoolLibrary.RunCallback(() => state.collector.Relieve(round, referencesMayHaveChanged: handlers.Length > 0));
        GC.KeepAlive(state.hook);
    }

    private sealed class PressureHook(ulong handle) : CuPoolObject(handle);
}
