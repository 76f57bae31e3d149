using TensorLibrary;

/// <summary>The driver's calls that the rivals make.</summary>
internal static unsafe class Driver
{
    public static readonly delegate* unmanaged<ulong*, nuint, nint, nint, int> Allocate =
        (delegate* unmanaged<ulong*, nuint, nint, nint, int>)Cuda.Find("cuMemAllocFromPoolAsync", 11020);

    public static readonly delegate* unmanaged<ulong, nint, int> Free = (delegate* unmanaged<ulong, nint, int>)Cuda.Find("cuMemFreeAsync", 11020);

    public static readonly delegate* unmanaged<ulong, ulong, nuint, nint, int> Copy =
        (delegate* unmanaged<ulong, ulong, nuint, nint, int>)Cuda.Find("cuMemcpyAsync", 4000);

    public static readonly delegate* unmanaged<nint*, uint, int> CreateStream = (delegate* unmanaged<nint*, uint, int>)Cuda.Find("cuStreamCreate", 2000);

    public static readonly delegate* unmanaged<nint, int> DestroyStream = (delegate* unmanaged<nint, int>)Cuda.Find("cuStreamDestroy", 4000);

    public static readonly delegate* unmanaged<nint, int> Synchronize = (delegate* unmanaged<nint, int>)Cuda.Find("cuStreamSynchronize", 2000);

    public static readonly delegate* unmanaged<nint*, nuint, uint, int> AllocateHost =
        (delegate* unmanaged<nint*, nuint, uint, int>)Cuda.Find("cuMemHostAlloc", 2020);

    public static readonly delegate* unmanaged<nint, int> FreeHost = (delegate* unmanaged<nint, int>)Cuda.Find("cuMemFreeHost", 2000);

    public static readonly delegate* unmanaged<nint, delegate* unmanaged<nint, void>, nint, int> LaunchHostFunction =
        (delegate* unmanaged<nint, delegate* unmanaged<nint, void>, nint, int>)Cuda.Find("cuLaunchHostFunc", 10000);
}
