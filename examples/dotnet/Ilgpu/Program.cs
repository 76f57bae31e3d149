// ILGPU compiles and launches a kernel on cupool's memory: on GPU 0, or with the argument "host" on the CPU.
using CuPool;
using CuPool.Ilgpu;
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
using DeviceStream stream = device.BorrowStream(theirs is CudaStream cuda ? cuda.StreamPtr : 0);

// Either library can copy and fill the same memory.
float[] values = [.. Enumerable.Range(0, 100_000).Select(i => (float)i)];
using DeviceBuffer<float> uploaded = device.Pool.Upload(values, stream);
using DeviceBuffer<float> result = device.Pool.AllocateBuffer<float>(values.Length, stream);
using var x = new CuPoolBuffer<float>(accelerator, uploaded);
using var y = new CuPoolBuffer<float>(accelerator, result);
y.MemSetToZero(theirs);

var scaleAndAdd = accelerator.LoadAutoGroupedKernel(
    static (Index1D i, float a, ArrayView<float> from, ArrayView<float> to) => { to[i] += a * from[i]; });
scaleAndAdd(theirs, values.Length, 2, x.View, y.View);

int wrong = y.View.GetAsArray1D(theirs).Where((value, i) => value != 2 * i).Count();
Console.WriteLine($"{accelerator.Name} computed {result.Format(maxCharacters: 20)}, with {wrong} of {y.Length} wrong");
return wrong == 0 ? 0 : 1;
