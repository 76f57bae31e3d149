namespace CuPool;

/// <summary>The parts of what <c>ToString</c> returns. None of them waits for the GPU, reads its memory or throws.</summary>
internal static unsafe class Describe
{
    /// <summary>Such as "device memory on GPU 0".</summary>
    public static string Place(uint memory, int ordinal) =>
        $"{((MemoryKind)memory).ToString().ToLowerInvariant()} memory{(ordinal == Device.HostOrdinal ? "" : $" on GPU {ordinal}")}";

    /// <summary>Such as "at 0x7f0000000000, device memory on GPU 0". Memory that cupool does not own has only an address.</summary>
    public static string Address(DevicePointer pointer, bool disposed)
    {
        var info = Sized<cupool_pointer_info>();
        if (disposed)
            return "disposed";
        return cupool_pointer_get_info(pointer.Address, &info) == CUPOOL_OK ? $"at {pointer}, {Place(info.memory, info.ordinal)}" : $"at {pointer}";
    }
}
