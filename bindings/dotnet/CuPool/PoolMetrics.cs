using System.Diagnostics.Metrics;

namespace CuPool;

/// <summary>Every open pool's statistics, as instruments. They cost nothing until a listener asks.</summary>
internal static class PoolMetrics
{
    private static readonly Meter meter = new(CuPoolLibrary.MeterName);

    static PoolMetrics()
    {
        Level("live", "Asked for and not yet freed", pool => pool.LiveBytes);
        Level("queued", "Freed, but waiting for a stream or a graph", pool => pool.QueuedBytes);
        Level("idle", "Reserved, and neither live nor queued", pool => pool.IdleBytes);
        Level("reserved", "Taken from the system", pool => pool.ReservedBytes);
        Level("spilled", "Live in pinned host memory for lack of room", pool => pool.SpilledBytes);
        Level("paused", "Live in a paused pool", pool => pool.PausedBytes);
        Level("backup", "The host memory that holds a paused pool's contents", pool => pool.BackupBytes);
        Level("graph", "Reserved, and held for graphs", pool => pool.GraphBytes);
        Total("allocations", "Blocks ever allocated", pool => pool.AllocationCount);
        Total("frees", "Blocks ever freed", pool => pool.FreeCount);
        Total("spills", "Blocks ever spilled", pool => pool.SpillCount);
        Total("retries", "Allocations that found no room at first", pool => pool.RetryCount, "{retry}");
    }

    /// <summary>Runs the static constructor, once.</summary>
    public static void Start()
    {
    }

    /// <summary>Disposes the meter. Otherwise the runtime's list of meters would keep this assembly from unloading.</summary>
    public static void Stop() => meter.Dispose();

    private static void Level(string name, string description, Func<PoolStatistics, long> read) =>
        meter.CreateObservableUpDownCounter($"cupool.pool.{name}", () => Observe(read), "By", description);

    private static void Total(string name, string description, Func<PoolStatistics, long> read, string unit = "{block}") =>
        meter.CreateObservableCounter($"cupool.pool.{name}", () => Observe(read), unit, description);

    private static IEnumerable<Measurement<long>> Observe(Func<PoolStatistics, long> read) =>
        PoolState.MeasureAll().Select(pool => new Measurement<long>(read(pool.Statistics), pool.State.Tags));
}
