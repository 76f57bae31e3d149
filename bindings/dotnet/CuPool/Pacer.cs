using System.Diagnostics;
using System.Runtime;

namespace CuPool;

/// <summary>
/// Collects the young generations as one pool's live bytes grow. A forgotten buffer is a few bytes to the collector,
/// which would otherwise leave it until the GPU is full.
/// </summary>
/// <remarks>
/// <see cref="GC.AddMemoryPressure"/> would force a full collection every few MB. This instead measures the pool, which
/// it calls a look, each time that some bytes have been allocated. It collects when the live bytes have risen by a
/// step, which is a fraction of the room. Only a collection can show whether a program forgets buffers. So until one has
/// found some, the rise must pass the earlier peak. A rise below the peak is more likely a loop, so it gets only an
/// occasional collection, called a probe, and each probe that finds nothing makes the next one rarer.
/// </remarks>
internal sealed unsafe class Pacer
{
    // A step is the room divided by TrustingShare until garbage has been found, and by WaryShare after that.
    private const int TrustingShare = 16, WaryShare = 32;

    // Collections take at most this fraction of the time, until so many steps of garbage have piled up. Past that, the
    // alternative is a full collection when the GPU has filled.
    private const int TimeShare = 20, MaxSteps = 4;

    private const int LooksPerStep = 4;
    private const int PatienceMilliseconds = 50;

    private const int ProbeBackOff = 4;

    // Whether the finalizer thread has freed any memory, of any pool, since a pacer last asked.
    private static volatile bool hasFinalized;

    private long untilLook;

    // Under the lock on this object. The first two are live bytes: after the last collection, and the least since.
    private long survivors, least;
    private long nextAt;
    private long looksUntilProbe, looksPerProbe = TrustingShare * LooksPerStep;
    private bool findsGarbage;

    /// <summary>The evidence that a program forgets memory. A drop in live bytes alone may be other threads' doing.</summary>
    public static void NoteFinalized() => hasFinalized = true;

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
            least = Math.Min(least, live);
            long steps = (live - least) / step, start = Stopwatch.GetTimestamp();
            bool isProbe = !findsGarbage && live < survivors + step;
            looksUntilProbe--;
            if (steps < (start < nextAt ? MaxSteps : isProbe ? 2 : 1) || (isProbe && looksUntilProbe > 0 && !hasFinalized) ||
                GCSettings.LatencyMode == GCLatencyMode.NoGCRegion)
                return;

            hasFinalized = false;
            bool finished = FinalizerWait.Collect(1, PatienceMilliseconds);
            least = (long)Measure(pool).live_bytes;
            findsGarbage = (hasFinalized && live - least > step / LooksPerStep) || (findsGarbage && !finished);
            hasFinalized = false;
            survivors = isProbe && !findsGarbage ? Math.Max(survivors, least) : least;
            if (isProbe && !findsGarbage)
                (looksUntilProbe, looksPerProbe) = (looksPerProbe, looksPerProbe * ProbeBackOff);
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
