namespace CuPool;

/// <summary>Collects garbage for an allocation that is short of memory.</summary>
internal static class Collector
{
    private static readonly TimeSpan patience = TimeSpan.FromSeconds(1);
    private static Thread? waiter;

    /// <summary>
    /// This thread may be the finalizer's, or hold a lock that a finalizer wants. So another thread
    /// waits for the finalizers, and this one gives up on it in the end.
    /// </summary>
    public static void Collect()
    {
        GC.Collect();
        if (waiter is { } earlier && !earlier.Join(patience))
            return;
        var thread = new Thread(GC.WaitForPendingFinalizers) { IsBackground = true, Name = "CuPool finalizer wait" };
        thread.UnsafeStart();
        waiter = thread;
        thread.Join(patience);
    }
}
