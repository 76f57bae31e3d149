namespace CuPool;

/// <summary>
/// Waits for finalizers, for a limited time. The caller may be the finalizer thread, or hold a lock that a
/// finalizer wants, so another thread does the waiting.
/// </summary>
/// <remarks>
/// That thread is kept. A finished thread has a finalizer itself, which <see cref="Collector"/> would take
/// for a reason to collect again.
/// </remarks>
internal static class FinalizerWait
{
    private static readonly object gate = new();
    private static long requested, served;
    private static bool running;

    /// <summary>Returns whether all the finalizers that were pending have run.</summary>
    public static bool Run(int milliseconds)
    {
        long deadline = Environment.TickCount64 + milliseconds;
        lock (gate)
        {
            if (!running)
                new Thread(Serve) { IsBackground = true, Name = "CuPool finalizer wait" }.UnsafeStart();
            running = true;
            long request = ++requested;
            Monitor.PulseAll(gate);
            for (long left; served < request && (left = deadline - Environment.TickCount64) > 0;)
                Monitor.Wait(gate, (int)left);
            return served >= request;
        }
    }

    /// <summary>Has the thread look at <see cref="Lifetime.IsUnloading"/>.</summary>
    public static void Wake()
    {
        lock (gate)
            Monitor.PulseAll(gate);
    }

    private static void Serve()
    {
        for (long request = 0; ; GC.WaitForPendingFinalizers())
        {
            lock (gate)
            {
                served = Math.Max(served, request);
                Monitor.PulseAll(gate);
                while (served == requested && !Lifetime.IsUnloading)
                    Monitor.Wait(gate);
                running = served < requested;
                if (!running)
                    return;
                request = requested;
            }
        }
    }
}
