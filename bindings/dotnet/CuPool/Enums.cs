namespace CuPool;

/// <summary>Who destroys a context, stream or memory that cupool wraps. There is no default.</summary>
public enum Ownership
{
    /// <summary>cupool destroys or frees it when nothing needs it any more.</summary>
    Owned = (int)CUPOOL_OWNED,
    /// <summary>cupool never does.</summary>
    Borrowed = (int)CUPOOL_BORROWED,
}

/// <summary>Where memory is, and who can touch it.</summary>
public enum MemoryKind
{
    /// <summary>A GPU's own.</summary>
    Device = (int)CUPOOL_MEMORY_DEVICE,
    /// <summary>Pageable host memory.</summary>
    Host = (int)CUPOOL_MEMORY_HOST,
    /// <summary>Host memory that GPUs can touch.</summary>
    Pinned = (int)CUPOOL_MEMORY_PINNED,
    /// <summary>Memory that the driver moves between the host and GPUs.</summary>
    Managed = (int)CUPOOL_MEMORY_MANAGED,
}

/// <summary>A pool's mode and policies.</summary>
[Flags]
public enum PoolFlags
{
    /// <summary>A cached pool.</summary>
    None = 0,
    /// <summary>One driver call for each allocation and free. Fixed when the pool is made.</summary>
    Direct = (int)CUPOOL_POOL_DIRECT,
    /// <summary>
    /// On a capturing stream, serve ordinary memory that the graph holds, in place of its allocation nodes, which no
    /// buffer can own. An expandable pool always does so.
    /// </summary>
    OrdinaryInCapture = (int)CUPOOL_POOL_ORDINARY_IN_CAPTURE,

    /// <summary>
    /// Blocks may be used on streams that they are not marked for. A freed block's own stream may still reuse it at
    /// once, but any other gets it only once the whole GPU has passed the free. Once it is set, it stays set.
    /// </summary>
    UnmarkedStreams = (int)CUPOOL_POOL_UNMARKED_STREAMS,
    /// <summary>The driver does not reuse another stream's memory when an event orders the two.</summary>
    NoEventReuse = (int)CUPOOL_POOL_NO_EVENT_REUSE,
    /// <summary>The driver does not reuse another stream's memory when its free has finished.</summary>
    NoOpportunisticReuse = (int)CUPOOL_POOL_NO_OPPORTUNISTIC_REUSE,
    /// <summary>The driver does not make one stream wait for another to reuse its memory.</summary>
    NoInternalReuse = (int)CUPOOL_POOL_NO_INTERNAL_REUSE,
    /// <summary>Device memory that other processes can import. Fixed when the pool is made.</summary>
    Shareable = (int)CUPOOL_POOL_SHAREABLE,
    /// <summary>Device memory from <c>cuMemAlloc</c>, for a GPU without pools. Fixed when the pool is made.</summary>
    Plain = (int)CUPOOL_POOL_PLAIN,
    /// <summary>Host memory locked in RAM. Fixed when the pool is made.</summary>
    Locked = (int)CUPOOL_POOL_LOCKED,
    /// <summary>Only ever reported: the pool is another process's.</summary>
    Imported = (int)CUPOOL_POOL_IMPORTED,
    /// <summary>It finds overruns and writes to freed blocks; see <see cref="Pool.Check()"/>. Fixed when the pool is made.</summary>
    Checked = (int)CUPOOL_POOL_CHECKED,
}

/// <summary>When a copy or a fill returns. Choose one mode, and add <see cref="Ordered"/> to it if that holds.</summary>
[Flags]
public enum CopyMode
{
    /// <summary>Once the bytes have landed.</summary>
    Wait = 0,
    /// <summary>At once, unless a side is host memory other than pinned memory that cupool owns or has registered.</summary>
    Async = 1,
    /// <summary>Without waiting for host memory, which the caller keeps in place until the stream has passed.</summary>
    AsyncHost = 2,
    /// <summary>The same, and pageable memory is staged through a pinned block, so that the driver does not wait either. Not for a fill.</summary>
    AsyncRelayed = 3,
    /// <summary>
    /// The caller has ordered the stream after the allocation of the blocks on both sides, as with an event.
    /// Their reuse is still delayed, but the stream does not wait for their own streams.
    /// </summary>
    Ordered = 8,
}

/// <summary>How managed memory will be used.</summary>
public enum MemoryAdvice
{
    /// <summary>Each reader keeps a copy.</summary>
    ReadMostly = (int)CUPOOL_ADVICE_READ_MOSTLY,
    /// <summary>Undoes <see cref="ReadMostly"/>.</summary>
    UnsetReadMostly = (int)CUPOOL_ADVICE_UNSET_READ_MOSTLY,
    /// <summary>Keep it on that device.</summary>
    PreferredLocation = (int)CUPOOL_ADVICE_PREFERRED_LOCATION,
    /// <summary>Undoes <see cref="PreferredLocation"/>.</summary>
    UnsetPreferredLocation = (int)CUPOOL_ADVICE_UNSET_PREFERRED_LOCATION,
    /// <summary>Keep it mapped for that device.</summary>
    AccessedBy = (int)CUPOOL_ADVICE_ACCESSED_BY,
    /// <summary>Undoes <see cref="AccessedBy"/>.</summary>
    UnsetAccessedBy = (int)CUPOOL_ADVICE_UNSET_ACCESSED_BY,
}

/// <summary>What memory is read as when it is formatted.</summary>
public enum ElementType
{
    /// <summary><see cref="sbyte"/>.</summary>
    Int8 = (int)CUPOOL_TYPE_INT8,
    /// <summary><see cref="byte"/>.</summary>
    UInt8 = (int)CUPOOL_TYPE_UINT8,
    /// <summary><see cref="short"/>.</summary>
    Int16 = (int)CUPOOL_TYPE_INT16,
    /// <summary><see cref="ushort"/>.</summary>
    UInt16 = (int)CUPOOL_TYPE_UINT16,
    /// <summary><see cref="int"/>.</summary>
    Int32 = (int)CUPOOL_TYPE_INT32,
    /// <summary><see cref="uint"/>.</summary>
    UInt32 = (int)CUPOOL_TYPE_UINT32,
    /// <summary><see cref="long"/>.</summary>
    Int64 = (int)CUPOOL_TYPE_INT64,
    /// <summary><see cref="ulong"/>.</summary>
    UInt64 = (int)CUPOOL_TYPE_UINT64,
    /// <summary><see cref="Half"/>.</summary>
    Float16 = (int)CUPOOL_TYPE_FLOAT16,
    /// <summary>The upper half of a <see cref="float"/>.</summary>
    BFloat16 = (int)CUPOOL_TYPE_BFLOAT16,
    /// <summary><see cref="float"/>.</summary>
    Float32 = (int)CUPOOL_TYPE_FLOAT32,
    /// <summary><see cref="double"/>.</summary>
    Float64 = (int)CUPOOL_TYPE_FLOAT64,
}
