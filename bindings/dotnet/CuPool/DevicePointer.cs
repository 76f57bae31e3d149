namespace CuPool;

/// <summary>A <c>CUdeviceptr</c>, or a host address. It is blittable, owns nothing, and counts in bytes.</summary>
/// <param name="Address">The address.</param>
public readonly unsafe record struct DevicePointer(ulong Address) : IComparable<DevicePointer>
{
    /// <summary>No address, which is what zero bytes are allocated at.</summary>
    public static DevicePointer Null => default;

    /// <summary>Whether it is <see cref="Null"/>.</summary>
    public bool IsNull => Address == 0;

    /// <summary>Describes the live block around the address, which cupool must own.</summary>
    public BlockInfo GetBlockInfo()
    {
        var info = Sized<cupool_pointer_info>();
        Check(cupool_pointer_get_info(Address, &info));
        return new BlockInfo(info);
    }

    /// <summary>
    /// Says where any memory is, even if cupool does not own it. An address that the driver does not know is taken
    /// for pageable memory of <see cref="Device.HostOrdinal"/>, as is all foreign memory until a GPU has been opened.
    /// </summary>
    public (int Ordinal, MemoryKind Memory) Locate()
    {
        int ordinal;
        uint memory;
        Check(cupool_pointer_locate(Address, &ordinal, &memory));
        return (ordinal, (MemoryKind)memory);
    }

    /// <summary>Opens the pool of the live block around the address. Null for adopted memory.</summary>
    public Pool? OpenPool()
    {
        ulong pool;
        Check(cupool_pointer_get_pool(Address, &pool));
        return pool == 0 ? null : new Pool(pool);
    }

    /// <summary>
    /// Makes another stream wait for the block's allocation, and its free wait for that stream. If the caller has
    /// <paramref name="ordered"/> the stream after the allocation, as with an event, the mark only delays the
    /// block's reuse, and no stream waits.
    /// </summary>
    public void MarkUsed(DeviceStream stream, bool ordered = false) =>
        Check(cupool_pointer_mark_used_ex(Address, HandleOf(stream), MarkFlags(ordered)), stream);

    /// <summary>Tells the driver how managed memory will be used, by a GPU or <see cref="Device.HostOrdinal"/>.</summary>
    public void Advise(long bytes, MemoryAdvice advice, int ordinal) =>
        Check(cupool_managed_advise(Address, Size(bytes), (uint)advice, ordinal));

    /// <summary>The descriptor of the block that starts here, for <see cref="Pool.ImportBuffer"/> in another process.</summary>
    public byte[] Export()
    {
        var descriptor = new byte[CUPOOL_DESCRIPTOR_BYTES];
        fixed (byte* start = descriptor)
            Check(cupool_pointer_export(Address, start, CUPOOL_DESCRIPTOR_BYTES));
        return descriptor;
    }

    /// <inheritdoc/>
    public int CompareTo(DevicePointer other) => Address.CompareTo(other.Address);

    /// <summary>The address in hexadecimal.</summary>
    public override string ToString() => $"0x{Address:x}";

    /// <summary>The address that many bytes on.</summary>
    public static DevicePointer operator +(DevicePointer pointer, long bytes) => new(pointer.Address + (ulong)bytes);

    /// <summary>The address that many bytes back.</summary>
    public static DevicePointer operator -(DevicePointer pointer, long bytes) => new(pointer.Address - (ulong)bytes);

    /// <summary>The bytes from one address to another.</summary>
    public static long operator -(DevicePointer left, DevicePointer right) => (long)(left.Address - right.Address);

    /// <summary>Compares two addresses.</summary>
    public static bool operator <(DevicePointer left, DevicePointer right) => left.Address < right.Address;

    /// <summary>Compares two addresses.</summary>
    public static bool operator >(DevicePointer left, DevicePointer right) => left.Address > right.Address;

    /// <summary>Compares two addresses.</summary>
    public static bool operator <=(DevicePointer left, DevicePointer right) => left.Address <= right.Address;

    /// <summary>Compares two addresses.</summary>
    public static bool operator >=(DevicePointer left, DevicePointer right) => left.Address >= right.Address;

    /// <summary>The address.</summary>
    public static explicit operator ulong(DevicePointer pointer) => pointer.Address;

    /// <summary>The address.</summary>
    public static explicit operator nint(DevicePointer pointer) => (nint)pointer.Address;

    /// <summary>A pointer to an address.</summary>
    public static explicit operator DevicePointer(ulong address) => new(address);

    /// <summary>A pointer to an address.</summary>
    public static explicit operator DevicePointer(nint address) => new((ulong)address);
}
