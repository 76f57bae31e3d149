// ILGPU compiles and launches a kernel on cupool's memory: on GPU 0, or with the argument "host" on the CPU.
using CuPool;
using ILGPU;
using ILGPU.Runtime;
using ILGPU.Runtime.CPU;
using ILGPU.Runtime.Cuda;
using Device = CuPool.Device;

bool onHost = args is ["host"];
using Context context = Context.Create(builder => _ = onHost ? builder.CPU() : builder.Cuda());
using Accelerator accelerator = onHost ? context.CreateCPUAccelerator(0) : context.CreateCudaAccelerator(0);
using AcceleratorStream theirs = accelerator.CreateStream();

// The context and the stream stay ILGPU's. Sharing the stream puts our copies and frees in its kernels' order.
using Device device = onHost ? Device.Host : Device.Wrap(accelerator.NativePtr, Ownership.Borrowed);
using DeviceStream stream = device.WrapStream(theirs is CudaStream cuda ? cuda.StreamPtr : 0, Ownership.Borrowed);

float[] values = [.. Enumerable.Range(0, 100_000).Select(i => (float)i)];
using DeviceBuffer<float> x = device.Pool.Upload(values, stream);
using DeviceBuffer<float> y = device.Pool.AllocateBuffer<float>(x.Length, stream);
y.Fill(1, mode: CopyMode.Async);

var scaleAndAdd = accelerator.LoadAutoGroupedKernel(
    static (Index1D i, float a, ArrayView<float> from, ArrayView<float> to) => { to[i] += a * from[i]; });
using var leasedX = new Leased<float>(accelerator, x);
using var leasedY = new Leased<float>(accelerator, y);
scaleAndAdd(theirs, values.Length, 2, leasedX.View, leasedY.View);
await y.CopyToAsync(values);

int wrong = values.Where((value, i) => value != 2 * i + 1).Count();
Console.WriteLine($"{accelerator.Name} computed {y.Format(maxCharacters: 20)}, with {wrong} of {y.Length} wrong");
return wrong == 0 ? 0 : 1;

/// <summary>A buffer as ILGPU sees it, for kernels. Copies and fills are left to cupool.</summary>
internal sealed class Leased<T> : MemoryBuffer where T : unmanaged
{
    private readonly BufferLease lease;

    public Leased(Accelerator accelerator, DeviceBuffer<T> buffer) : base(accelerator, buffer.Length, Interop.SizeOf<T>())
    {
        lease = buffer.Lease();
        NativePtr = (nint)lease.Pointer;
    }

    public ArrayView<T> View => AsArrayView<T>(0, Length);

    protected override void MemSet(AcceleratorStream stream, byte value, in ArrayView<byte> targetView) =>
        throw new NotSupportedException("Use DeviceBuffer.Fill.");

    protected override void CopyFrom(AcceleratorStream stream, in ArrayView<byte> sourceView, in ArrayView<byte> targetView) =>
        throw new NotSupportedException("Use DeviceBuffer.CopyFrom.");

    protected override void CopyTo(AcceleratorStream stream, in ArrayView<byte> sourceView, in ArrayView<byte> targetView) =>
        throw new NotSupportedException("Use DeviceBuffer.CopyTo.");

    protected override void DisposeAcceleratorObject(bool disposing) => lease.Dispose();
}
