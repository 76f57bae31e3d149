using System.Diagnostics;
using System.Runtime;

namespace CuPool;

/// <summary>
/// Collects the young generations as one pool's live bytes grow. A forgotten buffer is a few bytes to the collector,
/// which would otherwise leave it until the GPU is full.
/// </summary>
/// <remarks>
/// <see cref="GC.AddMemoryPressure"/> would force a full collection every few MB. This instead looks at the pool
/// each time that some bytes have been allocated. Only a collection can show whether a program forgets buffers, so
/// until one has found some, it collects only when the live bytes pass their peak by a step.
/// </remarks>
internal sealed unsafe class Pacer
{
    // The step, as a fraction of the room: before any garbage has been found, and after.
    private const int TrustingShare = 16, WaryShare = 32;

    // Collections take at most this fraction of the time, until so many steps of garbage have piled up. Past that, the
    // alternative is a full collection when the GPU has filled.
    private const int TimeShare = 20, MaxSteps = 4;

    private const int LooksPerStep = 4;
    private const int PatienceMilliseconds = 20;

    private long untilLook;

    // Under the lock on this object.
    private long baseline, nextAt;
    private bool findsGarbage;

    /// <summary>Counts bytes that are being allocated, and returns whether it is time to <see cref="Look"/>.</summary>
    public bool Count(long bytes) => Interlocked.Add(ref untilLook, -bytes) < 0;

    /// <summary>Collects, if the pool has grown enough. It does nothing while another thread is in here.</summary>
    public void Look(ulong pool)
    {
        if (!Monitor.TryEnter(this))
            return;
        try
        {
            var stats = Measure(pool);
            long live = (long)stats.live_bytes;
            long step = Math.Max(RoomOf(pool, stats) / (findsGarbage ? WaryShare : TrustingShare), 1);
            untilLook = step / LooksPerStep;
            if (findsGarbage)
                baseline = Math.Min(baseline, live);
            long steps = (live - baseline) / step, start = Stopwatch.GetTimestamp();
            if (steps < (start < nextAt ? MaxSteps : 1) || GCSettings.LatencyMode == GCLatencyMode.NoGCRegion)
                return;

            bool finished = FinalizerWait.Collect(1, PatienceMilliseconds);
            baseline = (long)Measure(pool).live_bytes;
            findsGarbage = live - baseline > step / LooksPerStep || (findsGarbage && !finished);
            nextAt = start + (Stopwatch.GetTimestamp() - start) * TimeShare;
        }
        finally
        {
            Monitor.Exit(this);
        }
    }

    // A call that fails here leaves zeros, and the allocation that follows reports the cause.
    private static cupool_pool_stats Measure(ulong pool)
    {
        var stats = Sized<cupool_pool_stats>();
        cupool_pool_get_stats(pool, &stats);
        return stats;
    }

    /// <summary>The most that the pool could have live.</summary>
    private static long RoomOf(ulong pool, cupool_pool_stats stats)
    {
        var info = Sized<cupool_pool_info>();
        ulong device, free, total;
        cupool_pool_get_info(pool, &info);
        cupool_get_device(pool, &device);
        cupool_device_get_memory(device, &free, &total);
        cupool_release(device);
        return (long)Math.Min(stats.reserved_bytes + free, Math.Min(info.limit_bytes, info.max_reserved_bytes));
    }
}
