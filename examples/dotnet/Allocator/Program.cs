// Thread-pool workers with no context, or the wrong one, allocate tensors for the library's kernels.
using CuPool;
using TensorLibrary;

const int Words = 1 << 18;
nint[] contexts = [.. Enumerable.Range(0, Device.Count).Select(Cuda.CreateContext)];
DeviceAllocator[] allocators = [.. contexts.Select(context => new DeviceAllocator(context))];
nint unrelated = Cuda.CreateContext(0);
Cuda.CurrentContext = contexts[0];
nint kernel = Cuda.LoadCountWrong();
DeviceAllocator allocator = allocators[0];
allocator.Pool.Options = allocator.Pool.Options with { LimitBytes = 32 << 20 };

IDeviceMemory wrong = allocator.Allocate(sizeof(int));
allocator.Pool.Stream.Fill((DevicePointer)wrong.Address, 0, 1);
await Task.WhenAll(Enumerable.Range(0, 200).Select(step => Task.Run(() =>
{
    Cuda.CurrentContext = step % 2 == 0 ? 0 : unrelated;
    IDeviceMemory tensor = allocator.Allocate(Words * sizeof(int));
    allocator.Pool.Stream.Copy<int>((DevicePointer)tensor.Address, Enumerable.Range(step, Words).ToArray());

    Cuda.CurrentContext = contexts[0];
    Cuda.CountWrong(kernel, tensor.Address, Words * sizeof(int), step, wrong.Address);
    Cuda.CurrentContext = 0;

    // Two in three are forgotten. At the limit, the pool has the collector find them.
    if (step % 3 == 0)
        tensor.Free();
    GC.KeepAlive(tensor);
})));

int[] count = [-1];
allocator.Pool.Stream.Copy<int>(count, (DevicePointer)wrong.Address);
Console.WriteLine($"200 tensors of 1 MiB went through 32 MiB, with {count[0]} words wrong; {allocator.GetAllocatedMemoryRatio():P1} of the GPU is in use");

// The library ends its contexts first, as many do.
Cuda.CurrentContext = 0;
foreach (nint context in contexts.Append(unrelated))
    Cuda.DestroyContext(context);
wrong.Free();
foreach (DeviceAllocator each in allocators)
    each.Dispose();
GC.Collect();
GC.WaitForPendingFinalizers();
return count[0] == 0 ? 0 : 1;
