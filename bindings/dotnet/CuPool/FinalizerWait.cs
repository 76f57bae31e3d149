namespace CuPool;

/// <summary>
/// Collects, and waits for finalizers for a limited time. The caller may be the finalizer thread, or hold a lock that a
/// finalizer wants, so another thread does the waiting.
/// </summary>
/// <remarks>
/// One thread serves every wait. A new one each time would leave a <see cref="Thread"/> object to finalize, which
/// <see cref="Collector"/> would take for a reason to collect again.
/// </remarks>
internal static class FinalizerWait
{
    private static readonly object gate = new();
    private static long requested, served;
    private static bool running;
    private static volatile bool hasCanary;

    // .NET does not say which thread runs finalizers. So our first collection drops a Canary, whose finalizer sets this.
    [ThreadStatic]
    private static bool isFinalizerThread;

    /// <summary>
    /// A hook for a library such as TorchSharp, whose finalizers could destroy what its native call is using. It runs
    /// before each collection. The action that it returns runs on the same thread after the wait, and is told whether
    /// the finalizers finished in time.
    /// </summary>
    public static Func<Action<bool>>? Guard { get; set; }

    /// <summary>Call this on each explicit free. One that the program's own finalizer makes counts as forgotten memory.</summary>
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

    /// <summary>Wakes the waiting thread, so that it ends if the assembly is unloading.</summary>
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
