namespace CuPool;

/// <summary>A pool's settings. Null is the default for each.</summary>
public sealed record PoolOptions
{
    /// <summary>For messages and metrics: at most 127 bytes of UTF-8. Fixed when the pool is made.</summary>
    public string? Name { get; init; }

    /// <summary>By default the device's own. On the host device, host memory stands in for all. Fixed when the pool is made.</summary>
    public MemoryKind? Memory { get; init; }

    /// <summary>The mode and policies.</summary>
    public PoolFlags Flags { get; init; }

    /// <summary>
    /// Whether it maps device memory in pages of its own, so that it packs blocks more tightly and can be
    /// <see cref="Pool.Pause">paused</see>. Fixed when the pool is made.
    /// </summary>
    public bool Expandable { get; init; }

    /// <summary>The most that may be live, exactly. It is at least 1.</summary>
    public long? LimitBytes { get; init; }

    /// <summary>The pool does not grow past this. It is at least 1.</summary>
    public long? MaxReservedBytes { get; init; }

    /// <summary>The most that may spill to pinned host memory when the pool has no room.</summary>
    public long SpillBytes { get; init; }

    /// <summary>The pool does not grow into this much free memory.</summary>
    public long HeadroomBytes { get; init; }

    /// <summary>The same as a share of all memory, from 0 to 1, to the nearest millionth. The larger applies.</summary>
    public double HeadroomFraction { get; init; }

    /// <summary>Reserved bytes kept across a sync; by default all.</summary>
    public long? ReleaseThreshold { get; init; }

    /// <summary>Unused bytes kept across a sync; by default all.</summary>
    public long? MaxIdleBytes { get; init; }

    /// <summary>Past this many freed bytes that wait for streams, a stream waits on the GPU to reuse them.</summary>
    public long? MaxQueuedBytes { get; init; }

    internal static unsafe PoolOptions FromRaw(cupool_pool_info info) => new()
    {
        Name = TextAt(info.name),
        Memory = (MemoryKind)info.memory,
        Flags = (PoolFlags)(info.flags & ~CUPOOL_POOL_EXPANDABLE),
        Expandable = (info.flags & CUPOOL_POOL_EXPANDABLE) != 0,
        LimitBytes = info.limit_bytes > long.MaxValue ? null : (long)info.limit_bytes,
        MaxReservedBytes = info.max_reserved_bytes > long.MaxValue ? null : (long)info.max_reserved_bytes,
        SpillBytes = (long)Math.Min(info.spill_bytes, long.MaxValue),
        HeadroomBytes = (long)Math.Min(info.headroom_bytes, long.MaxValue),
        HeadroomFraction = info.headroom_ppm / 1e6,
        ReleaseThreshold = FromCap(info.release_threshold),
        MaxIdleBytes = FromCap(info.max_idle_bytes),
        MaxQueuedBytes = FromCap(info.max_queued_bytes),
    };

    internal unsafe cupool_pool_options ToRaw(byte* name)
    {
        if (HeadroomFraction is not (>= 0 and <= 1))
            throw new ArgumentOutOfRangeException(nameof(HeadroomFraction), HeadroomFraction, "It must be from 0 to 1.");
        ArgumentOutOfRangeException.ThrowIfNegativeOrZero(LimitBytes ?? 1, nameof(LimitBytes));
        ArgumentOutOfRangeException.ThrowIfNegativeOrZero(MaxReservedBytes ?? 1, nameof(MaxReservedBytes));
        return Sized<cupool_pool_options>() with
        {
            name = name,
            memory = (uint)(Memory ?? 0),
            flags = (uint)Flags | (Expandable ? CUPOOL_POOL_EXPANDABLE : 0),
            limit_bytes = (ulong)(LimitBytes ?? 0),
            max_reserved_bytes = (ulong)(MaxReservedBytes ?? 0),
            spill_bytes = Size(SpillBytes),
            headroom_bytes = Size(HeadroomBytes),
            headroom_ppm = (uint)Math.Round(HeadroomFraction * 1e6),
            release_threshold = ToCap(ReleaseThreshold, nameof(ReleaseThreshold)),
            max_idle_bytes = ToCap(MaxIdleBytes, nameof(MaxIdleBytes)),
            max_queued_bytes = ToCap(MaxQueuedBytes, nameof(MaxQueuedBytes)),
        };
    }

    private static long? FromCap(ulong bytes) => bytes > long.MaxValue ? null : bytes == CUPOOL_KEEP_NONE ? 0 : (long)bytes;

    private static ulong ToCap(long? bytes, string name) => bytes == 0 ? CUPOOL_KEEP_NONE : Size(bytes ?? 0, name);
}
