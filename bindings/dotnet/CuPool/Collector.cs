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

    // A finalizer may drop the last reference to a buffer, which only the next collection finds. But the
    // runtime has finalizers that run after every full collection, such as ArrayPool's, and those release
    // nothing. It reports only how many objects await finalization, so their number has to be learned. It is
    // the count of the last collection of a shortage in which nothing was freed.
    private long recurringFinalizers;

    // The lowest count seen, which may or may not be that number.
    private long fewestFinalizers = long.MaxValue;

    // The pool's activity at a collection after which another would find nothing.
    private long? settledAt;
    private int fruitlessRounds;

    /// <summary>Collects, unless this allocation's last round did so and nothing has changed since.</summary>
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
