namespace CuPool;

/// <summary>What a device is.</summary>
public readonly unsafe record struct DeviceInfo
{
    internal DeviceInfo(cupool_device_info raw)
    {
        Name = TextAt(raw.name);
        Ordinal = raw.ordinal;
        TotalBytes = (long)raw.total_bytes;
        HasPools = (raw.features & CUPOOL_FEATURE_POOLS) != 0;
        DriverVersion = new Version(raw.driver_version / 1000, raw.driver_version % 1000 / 10);
        ComputeCapability = new Version(raw.compute_major, raw.compute_minor);
        Multiprocessors = raw.multiprocessors;
        Alignment = (int)raw.alignment;
    }

    /// <summary>Its name.</summary>
    public string Name { get; }

    /// <summary>The GPU's number, or <see cref="Device.HostOrdinal"/>.</summary>
    public int Ordinal { get; }

    /// <summary>Its memory in all.</summary>
    public long TotalBytes { get; }

    /// <summary>Whether it has stream-ordered memory pools. On a GPU that lacks them, use <see cref="PoolFlags.Plain"/>.</summary>
    public bool HasPools { get; }

    /// <summary>The CUDA version of the driver; 0.0 on the host.</summary>
    public Version DriverVersion { get; }

    /// <summary>The GPU's compute capability; 0.0 on the host.</summary>
    public Version ComputeCapability { get; }

    /// <summary>The GPU's multiprocessors, or the host's processors that are online.</summary>
    public int Multiprocessors { get; }

    /// <summary>Every block is aligned to at least this.</summary>
    public int Alignment { get; }
}

/// <summary>A pool's figures at one moment.</summary>
public readonly record struct PoolStatistics
{
    internal PoolStatistics(cupool_pool_stats raw)
    {
        LiveBytes = (long)raw.live_bytes;
        PeakLiveBytes = (long)raw.peak_live_bytes;
        QueuedBytes = (long)raw.queued_bytes;
        IdleBytes = (long)raw.idle_bytes;
        ReservedBytes = (long)raw.reserved_bytes;
        PeakReservedBytes = (long)raw.peak_reserved_bytes;
        LiveBlocks = (long)raw.live_blocks;
        AllocationCount = (long)raw.alloc_count;
        FreeCount = (long)raw.free_count;
        SpilledBytes = (long)raw.spilled_bytes;
        SpilledBlocks = (long)raw.spilled_blocks;
        SpillCount = (long)raw.spill_count;
        IsPaused = (raw.flags & CUPOOL_STATS_PAUSED) != 0;
        PausedBytes = (long)raw.paused_bytes;
        BackupBytes = (long)raw.backup_bytes;
        GraphBytes = (long)raw.graph_bytes;
        RetryCount = (long)raw.retry_count;
        SentBuffers = (long)raw.sent_buffers;
    }

    /// <summary>Asked for and not yet freed.</summary>
    public long LiveBytes { get; }

    /// <summary>The most that was live. It is exact with one stream, and with more an upper bound.</summary>
    public long PeakLiveBytes { get; }

    /// <summary>Freed, but waiting for a stream or a graph.</summary>
    public long QueuedBytes { get; }

    /// <summary>Reserved, and neither live nor queued.</summary>
    public long IdleBytes { get; }

    /// <summary>Taken from the system.</summary>
    public long ReservedBytes { get; }

    /// <summary>The most that was reserved.</summary>
    public long PeakReservedBytes { get; }

    /// <summary>Blocks allocated and not yet freed.</summary>
    public long LiveBlocks { get; }

    /// <summary>Blocks ever allocated.</summary>
    public long AllocationCount { get; }

    /// <summary>Blocks ever freed.</summary>
    public long FreeCount { get; }

    /// <summary>Live in spilled blocks, which no other figure counts.</summary>
    public long SpilledBytes { get; }

    /// <summary>Spilled blocks that are live.</summary>
    public long SpilledBlocks { get; }

    /// <summary>Blocks ever spilled.</summary>
    public long SpillCount { get; }

    /// <summary>Whether the pool is paused.</summary>
    public bool IsPaused { get; }

    /// <summary>Live in a paused pool. <see cref="LiveBytes"/> counts them too.</summary>
    public long PausedBytes { get; }

    /// <summary>The host memory that holds a paused pool's contents.</summary>
    public long BackupBytes { get; }

    /// <summary>Reserved, and held for graphs. This includes the live blocks in that memory.</summary>
    public long GraphBytes { get; }

    /// <summary>How often an allocation found no room at first.</summary>
    public long RetryCount { get; }

    /// <summary>Buffers that were sent to other processes, and are not yet given back.</summary>
    public long SentBuffers { get; }
}

/// <summary>A live block.</summary>
public readonly record struct BlockInfo
{
    internal BlockInfo(cupool_pointer_info raw)
    {
        Start = new DevicePointer(raw.@base);
        Bytes = (long)raw.bytes;
        GivenBytes = (long)raw.given_bytes;
        PoolId = (long)raw.pool_id;
        Ordinal = raw.ordinal;
        Memory = (MemoryKind)raw.memory;
        IsInBuffer = (raw.flags & CUPOOL_POINTER_IN_BUFFER) != 0;
        IsInScope = (raw.flags & CUPOOL_POINTER_IN_SCOPE) != 0;
        IsInGraph = (raw.flags & CUPOOL_POINTER_IN_GRAPH) != 0;
        IsSpilled = (raw.flags & CUPOOL_POINTER_SPILLED) != 0;
        IsPaused = (raw.flags & CUPOOL_POINTER_PAUSED) != 0;
    }

    /// <summary>Where it starts.</summary>
    public DevicePointer Start { get; }

    /// <summary>The size asked for, which bounds copies and fills.</summary>
    public long Bytes { get; }

    /// <summary>The size after rounding up.</summary>
    public long GivenBytes { get; }

    /// <summary>Its <see cref="Pool.Id"/>; 0 for adopted memory.</summary>
    public long PoolId { get; }

    /// <summary>Its device's ordinal.</summary>
    public int Ordinal { get; }

    /// <summary>What memory it is.</summary>
    public MemoryKind Memory { get; }

    /// <summary>A buffer owns it.</summary>
    public bool IsInBuffer { get; }

    /// <summary>A scope owns it.</summary>
    public bool IsInScope { get; }

    /// <summary>It was allocated during a capture, as the graph's own memory.</summary>
    public bool IsInGraph { get; }

    /// <summary>The pool had no room, so the block is in pinned host memory.</summary>
    public bool IsSpilled { get; }

    /// <summary>Its pool is paused, so nothing may touch it.</summary>
    public bool IsPaused { get; }
}
