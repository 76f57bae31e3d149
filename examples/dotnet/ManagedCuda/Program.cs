// ManagedCuda works on cupool's memory, and cupool on ManagedCuda's. This needs GPU 0.
using System.Runtime.InteropServices;
using CuPool;
using ManagedCuda;
using ManagedCuda.BasicTypes;

// This version of ManagedCuda knows the driver only by its name on Windows.
if (!OperatingSystem.IsWindows())
    NativeLibrary.SetDllImportResolver(typeof(CudaContext).Assembly, (name, _, _) => name == "nvcuda" ? NativeLibrary.Load("libcuda.so.1") : 0);

using var context = new CudaContext(0);
using var theirStream = new CudaStream();
using Device device = Device.Wrap(context.Context.Pointer, Ownership.Borrowed);
using DeviceStream stream = device.WrapStream(theirStream.Stream.Pointer, Ownership.Borrowed);

using DeviceBuffer<float> ours = device.Pool.Upload([1f, 2f, 3f], stream);
using DeviceBuffer<float> neighbour = device.Pool.Upload([4f, 5f, 6f], stream);
using (BufferLease lease = ours.Lease())
{
    // Always pass the size, which is in bytes, and false, so that ManagedCuda never frees the block.
    var address = new CUdeviceptr(lease.Pointer.Address);
    using var variable = new CudaDeviceVariable<float>(address, false, ours.ByteLength);
    variable.MemsetAsync(0u, new CUstream { Pointer = stream.Native });
}

using var theirs = new CudaDeviceVariable<float>(3);
using (var borrowed = DeviceBuffer<float>.Wrap(new DevicePointer(theirs.DevicePointer), theirs.Size, stream, Ownership.Borrowed))
    neighbour.CopyTo(borrowed, stream);

float[] copied = new float[3];
theirs.CopyToHost(copied);
Console.WriteLine($"ManagedCuda cleared a block to {ours.Format()}, and got {string.Join(", ", copied)} from its neighbour");
return ours.ToArray() is [0, 0, 0] && copied is [4, 5, 6] ? 0 : 1;
