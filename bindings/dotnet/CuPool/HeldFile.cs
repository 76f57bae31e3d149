using System.Runtime.InteropServices;

namespace CuPool;

/// <summary>Keeps a file open during a native call, even if another thread disposes its handle.</summary>
internal readonly ref struct HeldFile
{
    private readonly SafeHandle? _handle;

    public HeldFile(SafeHandle? handle)
    {
        bool held = false;
        handle?.DangerousAddRef(ref held);
        _handle = handle;
    }

    public ulong Value => (ulong)_handle!.DangerousGetHandle();

    public void Dispose() => _handle?.DangerousRelease();
}
