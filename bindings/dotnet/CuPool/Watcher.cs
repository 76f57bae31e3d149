using System.Diagnostics;

namespace CuPool;

/// <summary>
/// The one thread that polls every unfinished task's event, while there are any. The driver's callbacks
/// would need none, but it blocks the caller once a stream has a few dozen to come.
/// </summary>
internal static class Watcher
{
    // It spins this long after anything happens, as the driver's own wait would. Then it sleeps for a
    // millisecond at a time, which adds at most a tenth to a longer wait.
    private static readonly TimeSpan eagerness = TimeSpan.FromMilliseconds(10);
    private static readonly TimeSpan idleLife = TimeSpan.FromSeconds(2);

    // Each list is guarded by the lock on itself, and watched is locked first. Only that lock is held during a poll, so a
    // thread that adds a task never waits for one.
    private static readonly List<Completion> watched = [], arrivals = [];
    private static readonly HashSet<ulong> busy = [];
    private static bool running, stopped;

    // Whether a task was added since the watcher last rested. The list of arrivals cannot tell, since any thread may empty it.
    private static bool arrived;

    /// <summary>Whether other threads' waits may be blocked by this one, so that it must not run the program's callbacks.</summary>
    public static bool HoldsLock => Monitor.IsEntered(watched) || Completion.IsEndingOnThisThread;

    /// <summary>False once the process is exiting.</summary>
    public static bool Add(Completion completion)
    {
        lock (arrivals)
        {
            if (stopped)
                return false;
            if (!running)
            {
                new Thread(Watch) { IsBackground = true, Name = "CuPool watcher" }.UnsafeStart();
                Lifetime.Hold();
            }
            running = arrived = true;
            arrivals.Add(completion);
            Monitor.Pulse(arrivals);
            return true;
        }
    }

    /// <summary>Ends every task that can end, so that a thread which has seen a stream finish sees its downloads too.</summary>
    public static void CatchUp()
    {
        if (!Volatile.Read(ref running) || HoldsLock)
            return;
        List<Completion>? due;
        lock (watched)
        {
            Admit();
            due = PollAll(handsOff: false);
        }
        due?.ForEach(completion => completion.End());
    }

    /// <summary>Returns once no poll is under way, since the driver may crash one as it shuts down.</summary>
    public static void Stop()
    {
        lock (arrivals)
            stopped = true;
        lock (watched)
        {
            Admit();
            PollAll(handsOff: false)?.ForEach(completion => completion.End());
            watched.ForEach(completion => completion.Abandon());
            watched.Clear();
        }
    }

    /// <summary>Has an idle thread look at <see cref="Lifetime.IsUnloading"/>.</summary>
    public static void Wake()
    {
        lock (arrivals)
            Monitor.Pulse(arrivals);
    }

    private static bool Admit()
    {
        lock (arrivals)
        {
            bool any = arrivals.Count > 0;
            watched.AddRange(arrivals);
            arrivals.Clear();
            return any;
        }
    }

    private static void Watch()
    {
        long lastNews = 0;
        while (true)
        {
            bool idle;
            List<Completion>? due;
            lock (watched)
            {
                if (Volatile.Read(ref stopped))
                    return;
                bool anyArrived = Admit();
                due = PollAll(handsOff: true);
                if (anyArrived || due is not null || watched.Exists(completion => completion.HasPassed))
                    lastNews = Stopwatch.GetTimestamp();
                idle = watched.Count == 0;
            }
            due?.ForEach(completion => completion.End());
            if (!idle && Stopwatch.GetElapsedTime(lastNews) < eagerness)
                Thread.Yield();
            else if (!Rest(idle))
                return;
        }
    }

    /// <summary>Returns those that the caller should end, in order. A stream's tasks end in the order that they began.</summary>
    private static List<Completion>? PollAll(bool handsOff)
    {
        List<Completion>? due = null;
        watched.RemoveAll(completion => completion.HasEnded);
        foreach (Completion completion in watched)
        {
            if (!busy.Contains(completion.Queue) && completion.Poll() && !(handsOff && completion.HandOff()))
                (due ??= []).Add(completion);
            else
                busy.Add(completion.Queue);
        }
        busy.Clear();
        return due;
    }

    private static bool Rest(bool idle)
    {
        lock (arrivals)
        {
            if (!arrived && !(idle && Lifetime.IsUnloading))
                Monitor.Wait(arrivals, idle ? idleLife : TimeSpan.FromMilliseconds(1));
            running = !idle || arrived;
            arrived = false;
            if (!running)
                Lifetime.Release();
            return running;
        }
    }
}
