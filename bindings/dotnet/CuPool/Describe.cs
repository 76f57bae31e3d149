namespace CuPool;

/// <summary>The parts of what <c>ToString</c> returns. None of them waits for the GPU, reads its memory or throws.</summary>
internal static unsafe class Describe
{
    /// <summary>Such as "device memory on GPU 0".</summary>
    public static string Place(uint memory, int ordinal) =>
        $"{((MemoryKind)memory).ToString().ToLowerInvariant()} memory{(ordinal == Device.HostOrdinal ? "" : $" on GPU {ordinal}")}";

    /// <summary>Such as "at 0x7f0000000000, device memory on GPU 0".</summary>
    public static string Address(DevicePointer pointer, bool disposed)
    {
        if (disposed)
            return "disposed";
        int ordinal = 0;
        uint memory = 0;
        bool found = !pointer.IsNull && cupool_pointer_locate(pointer.Address, &ordinal, &memory) == CUPOOL_OK;
        return found ? $"at {pointer}, {Place(memory, ordinal)}" : $"at {pointer}";
    }
}
