namespace CuPool;

/// <summary>
/// Collects, and waits for finalizers for a limited time. The caller may be the finalizer thread, or hold a lock that a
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
    private static volatile bool hasCanary;

    // It is set once a collection of ours has run the canary's finalizer.
    [ThreadStatic]
    private static bool isFinalizerThread;

    /// <summary>
    /// For a library whose finalizers are not safe while its call is allocating. This runs before each collection, and
    /// what it returns runs after the wait, on the same thread, with the wait's result.
    /// </summary>
    public static Func<Action<bool>>? Guard { get; set; }

    /// <summary>Follows an explicit free, which the program's own finalizer may have made.</summary>
    public static void NoteFree()
    {
        if (hasCanary && isFinalizerThread)
            Pacer.NoteFinalized();
    }

    /// <summary>Collects up to a generation, and returns whether all the finalizers that were then pending have run.</summary>
    public static bool Collect(int generation, int milliseconds)
    {
        if (!hasCanary)
            Canary.Drop();
        hasCanary = true;
        Action<bool>? after = Guard?.Invoke();
        GC.Collect(generation);
        bool finished = Run(milliseconds);
        after?.Invoke(finished);
        return finished;
    }

    private static bool Run(int milliseconds)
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

    private sealed class Canary
    {
        ~Canary() => isFinalizerThread = true;

        [System.Runtime.CompilerServices.MethodImpl(System.Runtime.CompilerServices.MethodImplOptions.NoInlining)]
        public static void Drop() => GC.KeepAlive(new Canary());
    }
}
