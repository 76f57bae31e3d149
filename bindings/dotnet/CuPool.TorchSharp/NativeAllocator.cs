using TorchSharp;

namespace CuPool.TorchSharp;

/// <summary>The library in native/, built for the libtorch that TorchSharp has loaded.</summary>
internal sealed unsafe class NativeAllocator
{
    private NativeAllocator(nint handle) => Handle = handle;

    public nint Handle { get; }

    /// <summary>Loads the library, or throws an exception that names the platform or the libtorch that prevents it.</summary>
    public static NativeAllocator Load()
    {
        if (!OperatingSystem.IsLinux() || RuntimeInformation.ProcessArchitecture != Architecture.X64)
            throw new PlatformNotSupportedException(
                $"CuPool.TorchSharp works only on Linux x64, and this is {RuntimeInformation.RuntimeIdentifier}; leave Install out here.");

        // Our library depends on cupool's and libtorch's, and has no search path for them. These two calls load them, and
        // the loader then finds them by name.
        _ = CuPoolLibrary.Version;
        torch.TryInitializeDeviceType(DeviceType.CUDA);
        string version = LibtorchVersion();
        if (!NativeLibrary.TryLoad("libc10_cuda.so", out _))
            throw new NotSupportedException($"TorchSharp has loaded a libtorch {version} without CUDA; add the package TorchSharp-cuda-linux.");
        try
        {
            return new(NativeLibrary.Load($"libcupool_torch-{version}.so", typeof(NativeAllocator).Assembly, null));
        }
        catch (DllNotFoundException cause)
        {
            throw new NotSupportedException(
                $"CuPool.TorchSharp has no allocator that loads with libtorch {version}; use the libtorch of TorchSharp's own packages, which is {torch.__version__}.", cause);
        }
    }

    public void* Find(string name) => (void*)NativeLibrary.GetExport(Handle, $"cupool_torchsharp_{name}");

    /// <summary>The loaded libtorch's version, such as "2.10". TorchSharp reports only the one that it was built for.</summary>
    private static string LibtorchVersion()
    {
        if (!NativeLibrary.TryLoad("libtorch_cpu.so", out nint library) || !NativeLibrary.TryGetExport(library, "aoti_torch_abi_version", out nint ask))
            return "older than 2.9";
        ulong version = ((delegate* unmanaged<ulong>)ask)();
        return $"{version >> 56}.{(version >> 48) & 0xff}";
    }
}
