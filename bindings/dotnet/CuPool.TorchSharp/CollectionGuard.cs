using TorchSharp;

namespace CuPool.TorchSharp;

/// <summary>Keeps CuPool's collections from destroying the tensors that an operation is using; see native/finalized.h.</summary>
internal static unsafe class CollectionGuard
{
    private static delegate* unmanaged<void> markFinalizerThread;
    private static delegate* unmanaged<int> sweep;
    private static delegate* unmanaged<int, void> addCollections;

    /// <summary>
    /// Routes TorchSharp's native calls through our library. Returns false if it is too late, because .NET has bound
    /// them to TorchSharp's own already.
    /// </summary>
    public static bool TryStart(NativeAllocator native)
    {
        if (FinalizerWait.Guard is not null)
            return true;
        if (sweep is null)
            NativeLibrary.SetDllImportResolver(typeof(torch).Assembly, (name, _, _) => name == "LibTorchSharp" ? native.Handle : 0);
        sweep = (delegate* unmanaged<int>)native.Find("sweep");
        markFinalizerThread = (delegate* unmanaged<void>)native.Find("mark_finalizer_thread");
        addCollections = (delegate* unmanaged<int, void>)native.Find("add_collections");

        // Dispose one object of each kind, to see whether all three calls arrive in our library.
        var countDisposals = (delegate* unmanaged<int>)native.Find("count_disposals");
        IDisposable[] samples = [torch.empty(0, device: torch.CPU), (Scalar)0, new torch.Generator()];
        int before = countDisposals();
        Array.ForEach(samples, sample => sample.Dispose());
        if (countDisposals() - before < samples.Length)
            return false;

        FinalizerThreadMarker.Drop();
        FinalizerWait.Collect(GC.MaxGeneration, milliseconds: 1000);
        FinalizerWait.Guard = Begin;
        return true;
    }

    private static Action<bool> Begin()
    {
        addCollections(1);
        return End;
    }

    private static void End(bool finalizersHaveRun)
    {
        if (sweep() > 0)
            Pacer.NoteFinalized();
        if (finalizersHaveRun)
            addCollections(-1);
        else
            new Thread(EndLate) { IsBackground = true, Name = "CuPool late finalizers" }.UnsafeStart();
    }

    // The wait for finalizers has timed out, so the collection counts as open until they have run. A later allocation
    // destroys what they set aside.
    private static void EndLate()
    {
        GC.WaitForPendingFinalizers();
        addCollections(-1);
    }

    private sealed class FinalizerThreadMarker
    {
        ~FinalizerThreadMarker() => markFinalizerThread();

        [System.Runtime.CompilerServices.MethodImpl(System.Runtime.CompilerServices.MethodImplOptions.NoInlining)]
        public static void Drop() => GC.KeepAlive(new FinalizerThreadMarker());
    }
}
