namespace CuPool;

/// <summary>A piece of a pool's memory, which it carves blocks from. Its live, queued and idle bytes add up to its size.</summary>
public readonly record struct SegmentInfo
{
    internal SegmentInfo(cupool_segment_info raw)
    {
        Start = new DevicePointer(raw.@base);
        Bytes = (long)raw.bytes;
        StreamId = (long)raw.stream_id;
        LiveBytes = (long)raw.live_bytes;
        LiveBlocks = (long)raw.live_blocks;
        QueuedBytes = (long)raw.queued_bytes;
        QueuedBlocks = (long)raw.queued_blocks;
        IdleBytes = (long)raw.idle_bytes;
        IdleBlocks = (long)raw.idle_blocks;
        IsForSmallBlocks = (raw.flags & CUPOOL_SEGMENT_SMALL) != 0;
        IsInGraphHeap = (raw.flags & CUPOOL_SEGMENT_GRAPH) != 0;
    }

    /// <summary>Where it starts.</summary>
    public DevicePointer Start { get; }

    /// <summary>Its size.</summary>
    public long Bytes { get; }

    /// <summary>The <see cref="DeviceStream.Id"/> of the stream that has it, or 0 if any stream may take it.</summary>
    public long StreamId { get; }

    /// <summary>In blocks that have not been freed, with their rounding.</summary>
    public long LiveBytes { get; }

    /// <summary>The number of those blocks.</summary>
    public long LiveBlocks { get; }

    /// <summary>In blocks that are freed, but wait for a stream or a graph.</summary>
    public long QueuedBytes { get; }

    /// <summary>The number of those blocks.</summary>
    public long QueuedBlocks { get; }

    /// <summary>The rest.</summary>
    public long IdleBytes { get; }

    /// <summary>The number of holes that the rest lies in.</summary>
    public long IdleBlocks { get; }

    /// <summary>Whether it is kept for small blocks.</summary>
    public bool IsForSmallBlocks { get; }

    /// <summary>Whether it is held for graphs.</summary>
    public bool IsInGraphHeap { get; }
}
