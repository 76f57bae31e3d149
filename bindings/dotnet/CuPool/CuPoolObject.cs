using System.Runtime.ConstrainedExecution;

namespace CuPool;

// The library checks every handle, so a call needs no reference count to be safe from a release on another thread: it
// fails with a stale handle. So does the second of two releases that race. That is why this has no SafeHandle, whose
// count and extra object would slow the making of every buffer. Its finalizer is critical, as a SafeHandle's is, so it
// runs after those of the program's own objects, which may still use it.

/// <summary>
/// An object with one native handle. Each keeps what it needs alive, so they may be disposed in any
/// order, on any thread, or be left to the collector.
/// </summary>
public abstract class CuPoolObject : CriticalFinalizerObject, IDisposable
{
    private volatile bool isDisposed;

    private protected CuPoolObject(ulong handle) => UncheckedHandle = handle;

    /// <summary>Releases the handle of an object that was never disposed.</summary>
    ~CuPoolObject()
    {
        // It has none if making it failed.
        if (UncheckedHandle == 0)
            return;
        isDisposed = true;
        Pacer.NoteFinalized();
        SourceLine.Note("the garbage collector's finalizer");
        cupool_release(UncheckedHandle);
    }

    /// <summary>The handle, for <see cref="Native"/>. Keep this object alive while you use it.</summary>
    public ulong Handle
    {
        get
        {
            ObjectDisposedException.ThrowIf(isDisposed, this);
            return UncheckedHandle;
        }
    }

    /// <summary>For a call that copes with a stale one.</summary>
    internal ulong UncheckedHandle { get; }

    /// <summary>Whether the handle has been released.</summary>
    public bool IsDisposed => isDisposed;

    /// <summary>Releases the handle. It never waits for the GPU and never throws.</summary>
    public virtual void Dispose()
    {
        FinalizerWait.NoteFree();
        if (isDisposed)
            return;
        MarkDisposed();
        cupool_release(UncheckedHandle);
    }

    /// <summary>For a call that ends the handle in some other way.</summary>
    private protected void MarkDisposed()
    {
        isDisposed = true;
        GC.SuppressFinalize(this);
    }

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
