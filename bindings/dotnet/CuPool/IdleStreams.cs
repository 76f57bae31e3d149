using System.Collections.Concurrent;

namespace CuPool;

/// <summary>The rented streams of one kind that have been returned to a device. The last one back goes out first.</summary>
internal sealed unsafe class IdleStreams
{
    private readonly ConcurrentStack<DeviceStream> idle = new();
    private volatile bool closed;

    public DeviceStream? TryTake() => idle.TryPop(out DeviceStream? stream) ? stream : null;

    /// <summary>Keeps a new object for a stream, so that the last renter's cannot be used again.</summary>
    public void TakeBack(ulong stream)
    {
        // The query lets other streams have its free memory. It fails for one that is capturing or lost.
        uint done;
        ulong shared;
        if (closed || cupool_stream_query(stream, &done) != CUPOOL_OK || cupool_share(stream, &shared) != CUPOOL_OK)
            return;
        idle.Push(new DeviceStream(shared, this));
        if (closed)
            Close();
    }

    public void Close()
    {
        closed = true;
        while (TryTake() is { } stream)
            stream.Dispose();
    }
}
