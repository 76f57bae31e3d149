namespace CuPool;

/// <summary>A point in a stream's work.</summary>
public sealed unsafe class DeviceEvent : CuPoolObject
{
    internal DeviceEvent(ulong handle) : base(handle)
    {
    }

    /// <summary>The <c>CUevent</c>, valid until this object is disposed or collected. 0 on the host.</summary>
    public nint Native
    {
        get
        {
            void* native;
            Check(cupool_event_get_native(Handle, &native), this);
            return (nint)native;
        }
    }

    /// <summary>Whether the recorded work has finished, or none was recorded.</summary>
    public bool Query()
    {
        uint done;
        Check(cupool_event_query(Handle, &done), this);
        if (done != 0)
            Watcher.CatchUp();
        return done != 0;
    }

    /// <summary>Records the work enqueued so far on a stream of the event's device.</summary>
    public void Record(DeviceStream stream) => Check(cupool_event_record(Handle, HandleOf(stream)), this, stream);

    /// <summary>Waits for the recorded work.</summary>
    public void Synchronize()
    {
        Check(cupool_event_synchronize(Handle), this);
        Watcher.CatchUp();
    }
}
