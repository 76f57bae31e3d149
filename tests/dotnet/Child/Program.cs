// The other process of some tests.
using System.Runtime.InteropServices;
using CuPool;
using Microsoft.Win32.SafeHandles;
using TensorLibrary;

if (args is ["unload", string objects, string copy])
{
    PluginHost.RunAndUnload(objects, ownCopy: copy == "own");
    return;
}
if (args is ["exit-with-plugin"])
{
    PluginHost.StallAndKeep();
    return;
}

using Device device = Device.Open(0);
if (args is ["import", string file, string pool, string block])
{
    using Pool imported = device.ImportPool(Convert.FromHexString(pool), new SafeFileHandle(int.Parse(file), ownsHandle: true));
    using (DeviceBuffer<int> shared = imported.ImportBuffer<int>(Convert.FromHexString(block)))
        shared.CopyFrom(shared.ToArray().Select(value => -value).ToArray());
    device.Stream.Synchronize();
    return;
}

if (args is ["receive", string sent])
{
    using DeviceBuffer<int> received = device.Stream.Receive<int>(Convert.FromHexString(sent));
    received.CopyFrom(received.ToArray().Select(value => -value).ToArray());
    return;
}

if (args is ["leak"])
{
    device.Pool.Allocate("lost", 1000);
    GCHandle.Alloc(device.Pool.AllocateBuffer<int>(1000));
    return;
}
if (args is ["quit"])
{
    using Pool small = device.CreatePool(new PoolOptions { LimitBytes = 1 });
    small.Pressure += (_, _) => Environment.Exit(0);
    small.Allocate(1);
    small.Allocate(1);
}
if (args is ["fault"])
{
    using DeviceBuffer<int> victim = device.Pool.AllocateBuffer<int>(1);
    Cuda.CurrentContext = device.Native;
    try
    {
        // The kernel reads an address that nothing is at.
        Cuda.CountWrong(Cuda.LoadCountWrong(), 16, 4, 0, victim.Pointer.Address);
        await victim.CopyToAsync(new int[1]);
        Environment.ExitCode = 1;
    }
    catch (CuPoolException lost) when (lost is { Status: CuPoolStatus.DeviceLost, DriverError: 700 })
    {
    }
    return;
}

// It exits with everything live or under way, and frees some more once cupool's own handler has run.
Pool kept = device.CreatePool();
DeviceStream stream = device.CreateStream();
DeviceBuffer<byte> buffer = kept.Upload(new byte[8 << 20], stream);
DevicePointer raw = kept.Allocate(1000);
HostMemory<byte> pinned = device.CreatePool(new PoolOptions { Memory = MemoryKind.Pinned }).Rent<byte>(1000);
DeviceBuffer<byte> registered = DeviceBuffer<byte>.Register(new byte[4096], stream, () => { });
kept.CreateScope().Upload<byte>(pinned.GetSpan());
for (int i = 0; i < 100; i++)
    kept.AllocateBuffer<int>(i);
_ = buffer.CopyToAsync(new byte[buffer.Length]);
_ = stream.SynchronizeAsync();
GC.Collect();
AppDomain.CurrentDomain.ProcessExit += (_, _) =>
{
    if (args is ["late"])
    {
        stream.SynchronizeAsync().Wait();
        kept.Free(raw);
        registered.Dispose();
        buffer.Dispose(stream);
    }
};
