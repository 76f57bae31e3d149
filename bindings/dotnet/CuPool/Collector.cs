namespace CuPool;

/// <summary>
/// Collects garbage for one pool's allocations that are short of memory. The library asks for up to three
/// rounds that free nothing, and a full collection is slow, so this skips those that can find nothing new.
/// </summary>
/// <remarks>A pool's callbacks never overlap, so this needs no lock.</remarks>
/// <param name="countActivity">The pool's allocations and frees so far, or null if it cannot be asked.</param>
internal sealed class Collector(Func<long?> countActivity)
{
    private const int MaxFruitlessRounds = 3, PatienceMilliseconds = 1000;

    // A finalizer may drop the last reference to a buffer, which only the next collection finds. So a collection
    // that frees nothing is still worth repeating if it ran any finalizers. But the runtime has some that run after
    // every full collection and release nothing, such as ArrayPool's, and it reports only the total. This is our
    // estimate of how many those are: the total of the last collection that we judged not worth repeating.
    private long recurringFinalizers;

    // The lowest total seen since then, in any full collection. It may still include some of the program's own
    // finalizers, so it serves as the estimate only from an allocation's second round on.
    private long fewestFinalizers = long.MaxValue;

    // What countActivity gave at the last collection, if that was not worth repeating; otherwise null.
    private long? settledAt;
    private int fruitlessRounds;

    /// <summary>Collects, unless this allocation's last round left nothing to find and nothing has changed since.</summary>
    public void Relieve(uint round, bool referencesMayHaveChanged)
    {
        long? activity = countActivity();
        if (round > 0 && !referencesMayHaveChanged && activity is not null && activity == settledAt)
            return;
        if (GC.GetGCMemoryInfo(GCKind.FullBlocking) is { Index: > 0 } earlier)
            fewestFinalizers = Math.Min(fewestFinalizers, earlier.FinalizationPendingCount);

        bool fruitless = FinalizerWait.Collect(GC.MaxGeneration, PatienceMilliseconds) && countActivity() == activity;
        long finalizers = GC.GetGCMemoryInfo(GCKind.FullBlocking).FinalizationPendingCount;
        fruitlessRounds = !fruitless ? 0 : round == 0 ? 1 : fruitlessRounds + 1;
        bool settled = fruitless && (finalizers <= (round == 0 ? recurringFinalizers : fewestFinalizers) ||
            fruitlessRounds == MaxFruitlessRounds);
        settledAt = settled ? activity : null;
        if (settled)
            recurringFinalizers = fewestFinalizers = finalizers;
    }
}
