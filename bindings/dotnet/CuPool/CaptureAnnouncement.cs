namespace CuPool;

/// <summary>What <see cref="Device.AnnounceCapture"/> returns. Dispose it once the capture has ended.</summary>
public sealed class CaptureAnnouncement : CuPoolObject
{
    internal CaptureAnnouncement(ulong handle) : base(handle)
    {
    }
}
