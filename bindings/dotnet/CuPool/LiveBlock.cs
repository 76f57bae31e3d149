namespace CuPool;

/// <summary>A block in a list of those that are live.</summary>
public sealed unsafe class LiveBlock
{
    private readonly uint flags;

    private LiveBlock(cupool_live_block raw)
    {
        flags = raw.flags;
        Start = new DevicePointer(raw.@base);
        Bytes = (long)raw.bytes;
        PoolId = (long)raw.pool_id;
        PoolName = TextAt(raw.pool_name);
        StreamId = (long)raw.stream_id;
        Tag = TextAt(raw.tag);
        Source = TextAt(raw.source);
        Age = TimeSpan.FromMilliseconds((double)raw.age_ms);
        Ordinal = raw.ordinal;
        Memory = (MemoryKind)raw.memory;
    }

    /// <inheritdoc cref="BlockInfo.Start"/>
    public DevicePointer Start { get; }

    /// <inheritdoc cref="BlockInfo.Bytes"/>
    public long Bytes { get; }

    /// <inheritdoc cref="BlockInfo.PoolId"/>
    public long PoolId { get; }

    /// <summary>Its <see cref="Pool.Name"/>; empty for adopted memory.</summary>
    public string PoolName { get; }

    /// <summary>The <see cref="DeviceStream.Id"/> of the stream that it was allocated on.</summary>
    public long StreamId { get; }

    /// <summary>What it is for; empty if it was given no tag.</summary>
    public string Tag { get; }

    /// <summary>The line or the method that allocated it. It is empty unless <c>CUPOOL_SOURCE_LINES=1</c>, or a pool is checked.</summary>
    public string Source { get; }

    /// <summary>The time since it was allocated.</summary>
    public TimeSpan Age { get; }

    /// <inheritdoc cref="BlockInfo.Ordinal"/>
    public int Ordinal { get; }

    /// <inheritdoc cref="BlockInfo.Memory"/>
    public MemoryKind Memory { get; }

    /// <inheritdoc cref="BlockInfo.IsInBuffer"/>
    public bool IsInBuffer => (flags & CUPOOL_POINTER_IN_BUFFER) != 0;

    /// <inheritdoc cref="BlockInfo.IsInScope"/>
    public bool IsInScope => (flags & CUPOOL_POINTER_IN_SCOPE) != 0;

    /// <inheritdoc cref="BlockInfo.IsInGraph"/>
    public bool IsInGraph => (flags & CUPOOL_POINTER_IN_GRAPH) != 0;

    /// <inheritdoc cref="BlockInfo.IsSpilled"/>
    public bool IsSpilled => (flags & CUPOOL_POINTER_SPILLED) != 0;

    /// <inheritdoc cref="BlockInfo.IsPaused"/>
    public bool IsPaused => (flags & CUPOOL_POINTER_PAUSED) != 0;

    /// <summary>Every block that cupool owns, in order of address. <see cref="Pool.GetLiveBlocks"/> gives one pool's.</summary>
    public static IReadOnlyList<LiveBlock> GetAll() => Of(null);

    /// <summary>Its size, tag, source, pool, stream and age.</summary>
    public override string ToString() =>
        $"{Bytes} bytes at {Start}, tag \"{Tag}\", from \"{Source}\", pool \"{PoolName}\", stream {StreamId}, {Age.TotalSeconds:F1} s old";

    internal static LiveBlock[] Of(Pool? pool) => ListAll<cupool_live_block, LiveBlock>(pool, &cupool_pool_list_blocks, raw => new(raw));
}
