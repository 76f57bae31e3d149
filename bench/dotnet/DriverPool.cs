using TensorLibrary;

/// <summary>The driver's pool through P/Invoke, with nothing in between. A wrapper can only add to its time.</summary>
internal static unsafe class DriverPool
{
    private static readonly delegate* unmanaged<ulong*, nuint, nint, nint, int> allocate =
        (delegate* unmanaged<ulong*, nuint, nint, nint, int>)Cuda.Find("cuMemAllocFromPoolAsync", 11020);

    private static readonly delegate* unmanaged<ulong, nint, int> free =
        (delegate* unmanaged<ulong, nint, int>)Cuda.Find("cuMemFreeAsync", 11020);

    public static nint Pool { get; set; }

    public static nint Stream { get; set; }

    public static ulong Allocate(long bytes)
    {
        ulong address;
        Cuda.Check(allocate(&address, (nuint)bytes, Pool, Stream));
        return address;
    }

    public static void Free(ulong address) => Cuda.Check(free(address, Stream));

    public static void Upload(ulong address, float[] values)
    {
        var copy = (delegate* unmanaged<ulong, float*, nuint, nint, int>)Cuda.Find("cuMemcpyAsync", 4000);
        fixed (float* start = values)
        {
            Cuda.Check(copy(address, start, (nuint)values.Length * sizeof(float), Stream));
            Cuda.Check(((delegate* unmanaged<nint, int>)Cuda.Find("cuStreamSynchronize", 2000))(Stream));
        }
    }
}

/// <summary>The least that a typed, owning variable over that pool has: an address, a length and a finalizer.</summary>
internal sealed unsafe class DriverVariable<T>(long length) : IDisposable where T : unmanaged
{
    private readonly ulong address = DriverPool.Allocate(length * sizeof(T));

    ~DriverVariable() => DriverPool.Free(address);

    public long Length { get; } = length;

    public void Dispose()
    {
        DriverPool.Free(address);
        GC.SuppressFinalize(this);
    }
}
