using System.Diagnostics.CodeAnalysis;
using System.Runtime.CompilerServices;

namespace CuPool;

/// <summary>
/// Windows ignores case, so cupool.dll and this assembly could not lie in one folder. The package calls
/// the native library libcupool.dll there.
/// </summary>
internal static class NativeName
{
    [ModuleInitializer]
    [SuppressMessage("Usage", "CA2255", Justification = "The raw layer may be the first thing that a program calls.")]
    internal static void Redirect()
    {
        if (OperatingSystem.IsWindows())
            NativeLibrary.SetDllImportResolver(typeof(NativeName).Assembly,
                (name, assembly, path) => name == "cupool" ? NativeLibrary.Load("libcupool.dll", assembly, path) : 0);
    }
}
