using System.Collections.Concurrent;
using System.Runtime.InteropServices;
using CuPool;
using TensorLibrary;

/// <summary>
/// The server as one would write it well on the driver's pool, which keeps its memory. It reuses pinned memory, awaits
/// host functions, and collects garbage when it runs out.
/// </summary>
internal sealed class DriverServer(Device device, Pool keeper, bool rents) : IServer
{
    private readonly nint context = device.Native, pool = keeper.Native;
    private readonly ConcurrentStack<nint> streams = new(), pinned = new();

    public static unsafe void Copy(ulong to, ulong from, long bytes, nint stream) => Cuda.Check(Driver.Copy(to, from, (nuint)bytes, stream));

    public async Task ServeAsync(float[] input, float[] output, long activationBytes, bool forgets)
    {
        long bytes = input.Length * sizeof(float);
        (nint stream, nint host) = Begin(bytes);
        try
        {
            using var x = new Block(this, bytes, stream);
            Marshal.Copy(input, 0, host, input.Length);
            Copy(x.Address, (ulong)host, bytes, stream);
            await After(stream);
            using var a = new Block(this, activationBytes, stream);
            var b = new Block(this, activationBytes, stream);
            using var y = new Block(this, bytes, stream);
            Server.Compute(context, stream, x.Address, a.Address, b.Address, y.Address, bytes, activationBytes);
            Copy((ulong)host, y.Address, bytes, stream);
            await After(stream);
            Marshal.Copy(host, output, 0, output.Length);
            if (!forgets)
                b.Dispose();
        }
        finally
        {
            End(stream, host);
        }
    }

    public unsafe void Dispose()
    {
        Cuda.CurrentContext = context;
        while (streams.TryPop(out nint stream))
            Cuda.Check(Driver.DestroyStream(stream));
        while (pinned.TryPop(out nint host))
            Cuda.Check(Driver.FreeHost(host));
    }

    private static unsafe Task After(nint stream)
    {
        var source = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        Cuda.Check(Driver.LaunchHostFunction(stream, &Finish, GCHandle.ToIntPtr(GCHandle.Alloc(source))));
        return source.Task;
    }

    [UnmanagedCallersOnly]
    private static void Finish(nint root)
    {
        var handle = GCHandle.FromIntPtr(root);
        ((TaskCompletionSource)handle.Target!).SetResult();
        handle.Free();
    }

    private unsafe (nint Stream, nint Host) Begin(long bytes)
    {
        Cuda.CurrentContext = context;
        if (!streams.TryPop(out nint stream))
            Cuda.Check(Driver.CreateStream(&stream, 0));
        if (!pinned.TryPop(out nint host))
            Cuda.Check(Driver.AllocateHost(&host, (nuint)bytes, 0));
        return (stream, host);
    }

    private unsafe void End(nint stream, nint host)
    {
        Cuda.CurrentContext = context;
        pinned.Push(host);
        if (rents)
            streams.Push(stream);
        else
            Cuda.Check(Driver.DestroyStream(stream));
    }

    private sealed unsafe class Block : IDisposable
    {
        private const int MaxCollections = 3;

        private readonly nint context, stream;

        public Block(DriverServer server, long bytes, nint stream)
        {
            (context, this.stream) = (server.context, stream);
            Cuda.CurrentContext = context;
            ulong address;
            for (int collections = 0; Driver.Allocate(&address, (nuint)bytes, server.pool, stream) != 0; collections++)
            {
                if (collections == MaxCollections)
                    throw new OutOfMemoryException();
                GC.Collect();
                GC.WaitForPendingFinalizers();
            }
            Address = address;
        }

        // Its stream may be gone by now.
        ~Block()
        {
            Cuda.CurrentContext = context;
            Driver.Free(Address, 0);
        }

        public ulong Address { get; }

        public void Dispose()
        {
            Cuda.CurrentContext = context;
            Cuda.Check(Driver.Free(Address, stream));
            GC.SuppressFinalize(this);
        }
    }
}
