using System.Diagnostics;

namespace CuPool;

/// <summary>
/// The one thread that polls every unfinished task's event, while there are any. The driver's callbacks
/// would need none, but it blocks the caller once a stream has a few dozen to come.
/// </summary>
internal static class Watcher
{
    // It spins this long after anything happens, as the driver's own wait would, and then sleeps.
    private static readonly TimeSpan eagerness = TimeSpan.FromMilliseconds(2);
    private static readonly TimeSpan idleLife = TimeSpan.FromSeconds(2);

    // Each list is its own lock, and watched comes first. It is held for the polls, and arrivals never is.
    private static readonly List<Completion> watched = [], arrivals = [];
    private static readonly HashSet<DeviceStream> busy = [];
    private static bool running, stopped;

    /// <summary>False once the process is exiting.</summary>
    public static bool Add(Completion completion)
    {
        lock (arrivals)
        {
            if (stopped)
                return false;
            if (!running)
                new Thread(Watch) { IsBackground = true, Name = "CuPool watcher" }.UnsafeStart();
            running = true;
            arrivals.Add(completion);
            Monitor.Pulse(arrivals);
            return true;
        }
    }

    /// <summary>Returns once no poll is under way, since the driver may crash one as it shuts down.</summary>
    public static void Stop()
    {
        lock (arrivals)
            stopped = true;
        lock (watched)
        {
            Admit();
            foreach (Completion completion in watched.Where(completion => !completion.Poll()))
                completion.Abandon();
        }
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
            lock (watched)
            {
                if (Volatile.Read(ref stopped))
                    return;
                if (Admit() | PollAll())
                    lastNews = Stopwatch.GetTimestamp();
                idle = watched.Count == 0;
            }
            if (!idle && Stopwatch.GetElapsedTime(lastNews) < eagerness)
                Thread.Yield();
            else if (!Rest(idle))
                return;
        }
    }

    // A stream's later events cannot have passed if an earlier one has not.
    private static bool PollAll()
    {
        int ended = watched.RemoveAll(static completion =>
        {
            if (busy.Contains(completion.Stream))
                return false;
            bool done = completion.Poll();
            if (!done)
                busy.Add(completion.Stream);
            return done;
        });
        busy.Clear();
        return ended > 0;
    }

    private static bool Rest(bool idle)
    {
        lock (arrivals)
        {
            if (arrivals.Count == 0)
                Monitor.Wait(arrivals, idle ? idleLife : TimeSpan.FromMilliseconds(1));
            return running = !idle || arrivals.Count > 0;
        }
    }
}
