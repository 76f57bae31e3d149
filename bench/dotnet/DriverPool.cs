using TensorLibrary;

/// <summary>The driver's pool through P/Invoke, with nothing in between. A wrapper can only add to its time.</summary>
internal static unsafe class DriverPool
{
    public static nint Pool { get; set; }

    public static nint Stream { get; set; }

    public static ulong Allocate(long bytes)
    {
        ulong address;
        Cuda.Check(Driver.Allocate(&address, (nuint)bytes, Pool, Stream));
        return address;
    }

    public static void Free(ulong address) => Cuda.Check(Driver.Free(address, Stream));

    public static void Upload(ulong address, float[] values)
    {
        fixed (float* start = values)
        {
            Cuda.Check(Driver.Copy(address, (ulong)start, (nuint)values.Length * sizeof(float), Stream));
            Cuda.Check(Driver.Synchronize(Stream));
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
