using System.Runtime.InteropServices;
using System.Text;

namespace CuPool.Tests;

/// <summary>The simulated driver's controls, which tests/support/native_types.h declares.</summary>
internal static unsafe class Simulator
{
    private static Action? interlude;

    private static void** Controls =>
        (void**)NativeLibrary.GetExport(NativeLibrary.Load(Environment.GetEnvironmentVariable("CUPOOL_DRIVER")!), "cupool_sim");

    public static void Require() => Assert.SkipUnless(Rig.IsSimulated, "It needs the simulated driver.");

    /// <summary>Makes the next such call run out of memory.</summary>
    public static void RunOut(string call) =>
        ((delegate* unmanaged<nint, uint, int, void>)Controls[0])(Marshal.StringToCoTaskMemUTF8(call), 0, 2);

    public static long Calls(string call)
    {
        fixed (byte* name = Encoding.ASCII.GetBytes(call + "\0"))
            return ((delegate* unmanaged<byte*, long>)Controls[2])(name);
    }

    /// <summary>Runs an action once, at the start of the next such call.</summary>
    public static void Before(string call, Action action)
    {
        interlude = action;
        fixed (byte* name = Encoding.ASCII.GetBytes(call + "\0"))
            ((delegate* unmanaged<byte*, delegate* unmanaged<void>, void>)Controls[5])(name, &Run);
    }

    [UnmanagedCallersOnly]
    private static void Run() => interlude!();
}
