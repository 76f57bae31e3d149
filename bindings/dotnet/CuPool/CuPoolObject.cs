namespace CuPool;

/// <summary>
/// An object with one native handle. Each keeps what it needs alive, so they may be disposed in any
/// order, on any thread, or be left to the collector.
/// </summary>
public abstract class CuPoolObject : IDisposable
{
    private protected readonly OwnedHandle handle;

    private protected CuPoolObject(ulong handle) => this.handle = new OwnedHandle(handle);

    /// <summary>The handle, for <see cref="Native"/>. Keep this object alive while you use it.</summary>
    public ulong Handle
    {
        get
        {
            ObjectDisposedException.ThrowIf(handle.IsClosed, this);
            return handle.Value;
        }
    }

    /// <summary>For a call that copes with a stale one.</summary>
    internal ulong UncheckedHandle => handle.Value;

    /// <summary>Whether the handle has been released.</summary>
    public bool IsDisposed => handle.IsClosed;

    /// <summary>Releases the handle. It never waits for the GPU and never throws.</summary>
    public virtual void Dispose() => handle.Dispose();

    /// <summary>A part that this object opens on first use, and again if the caller has disposed it.</summary>
    private protected T Reopen<T>(ref T? part, Func<ulong, T> open) where T : CuPoolObject
    {
        T? old = part;
        T fresh = open(Handle);
        T? winner = Interlocked.CompareExchange(ref part, fresh, old);
        if (winner != old || IsDisposed)
            fresh.Dispose();
        return winner == old ? fresh : winner!;
    }
}

/// <summary>
/// The library checks every handle, so a call needs no reference count to be safe from a release on
/// another thread: it fails with a stale handle. So does the second of two releases that race. That is why
/// this is no <see cref="SafeHandle"/>, whose count would slow the making of every buffer.
/// </summary>
internal sealed class OwnedHandle : CriticalHandle
{
    public OwnedHandle(ulong value) : base(0) => SetHandle((nint)value);

    public ulong Value => (ulong)handle;

    public override bool IsInvalid => handle == 0;

    protected override void Dispose(bool disposing)
    {
        if (disposing)
        {
            FinalizerWait.NoteFree();
        }
        else
        {
            Pacer.NoteFinalized();
            SourceLine.Note("the garbage collector's finalizer");
        }
        base.Dispose(disposing);
    }

    protected override bool ReleaseHandle() => cupool_release(Value) == CUPOOL_OK;
}
