using System.Runtime.InteropServices;

namespace TensorLibrary;

/// <summary>The few driver calls that a library makes for itself, in place of a full binding.</summary>
public static unsafe class Cuda
{
    private static readonly nint library =
        NativeLibrary.Load(Environment.GetEnvironmentVariable("CUPOOL_DRIVER") is { Length: > 0 } path ? path
            : OperatingSystem.IsWindows() ? "nvcuda.dll" : "libcuda.so.1");

    static Cuda() => Check(((delegate* unmanaged<uint, int>)Find("cuInit", 2000))(0));

    public static nint CurrentContext
    {
        get
        {
            nint context;
            Check(((delegate* unmanaged<nint*, int>)Find("cuCtxGetCurrent", 4000))(&context));
            return context;
        }
        set => Check(((delegate* unmanaged<nint, int>)Find("cuCtxSetCurrent", 4000))(value));
    }

    /// <summary>A driver function, with the signature that it had in that version.</summary>
    public static void* Find(string name, int version)
    {
        var find = (delegate* unmanaged<byte*, void**, int, ulong, void*, int>)NativeLibrary.GetExport(library, "cuGetProcAddress_v2");
        const ulong LegacyStream = 1;
        void* function;
        fixed (byte* text = System.Text.Encoding.ASCII.GetBytes(name + "\0"))
            Check(find(text, &function, version, LegacyStream, null));
        return function is not null ? function : throw new EntryPointNotFoundException(name);
    }

    public static void Check(int result)
    {
        if (result != 0)
            throw new InvalidOperationException($"The driver gave error {result}.");
    }

    /// <summary>Creates a context, and leaves the thread's current one as it was.</summary>
    public static nint CreateContext(int ordinal)
    {
        nint context;
        Check(((delegate* unmanaged<nint*, uint, int, int>)Find("cuCtxCreate", 3020))(&context, 0, ordinal));
        Check(((delegate* unmanaged<nint*, int>)Find("cuCtxPopCurrent", 4000))(&context));
        return context;
    }

    public static void DestroyContext(nint context) => Check(((delegate* unmanaged<nint, int>)Find("cuCtxDestroy", 4000))(context));

    /// <summary>Loads count_wrong.ptx into the current context.</summary>
    public static nint LoadCountWrong()
    {
        using var reader = new StreamReader(typeof(Cuda).Assembly.GetManifestResourceStream("count_wrong.ptx")!);
        nint module, function;
        fixed (byte* code = System.Text.Encoding.ASCII.GetBytes(reader.ReadToEnd() + "\0"), name = "count_wrong\0"u8)
        {
            Check(((delegate* unmanaged<nint*, byte*, int>)Find("cuModuleLoadData", 2000))(&module, code));
            Check(((delegate* unmanaged<nint*, nint, byte*, int>)Find("cuModuleGetFunction", 2000))(&function, module, name));
        }
        return function;
    }

    /// <summary>Launches it on the current context's legacy stream.</summary>
    public static void CountWrong(nint function, ulong words, long bytes, int seed, ulong wrong)
    {
        void** parameters = stackalloc void*[] { &words, &bytes, &seed, &wrong };
        var launch = (delegate* unmanaged<nint, uint, uint, uint, uint, uint, uint, uint, nint, void**, void**, int>)Find("cuLaunchKernel", 4000);
        Check(launch(function, 256, 1, 1, 256, 1, 1, 0, 0, parameters, null));
    }
}
