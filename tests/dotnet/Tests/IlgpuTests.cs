using CuPool.Ilgpu;
using ILGPU;
using ILGPU.Runtime;
using ILGPU.Runtime.CPU;
using ILGPU.Runtime.Cuda;
using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class IlgpuTests
{
    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void The_adapter_does_what_an_ilgpu_buffer_does(int ordinal)
    {
        using var rig = new Rig(ordinal);
        Assert.SkipWhen(ordinal == Gpu && IsSimulated, "ILGPU needs a real GPU.");
        using Context context = Context.Create(builder => _ = ordinal == Host ? builder.CPU() : builder.Cuda());
        using Accelerator accelerator = ordinal == Host ? context.CreateCPUAccelerator(0) : context.CreateCudaAccelerator(0);
        using AcceleratorStream stream = accelerator.CreateStream();
        using Device device = ordinal == Host ? Device.Host : Device.Wrap(accelerator.NativePtr, Ownership.Borrowed);
        using Pool pool = device.CreatePool();
        using CuPoolBuffer<int> before = Allocate(6), ours = Allocate(6), after = Allocate(6), empty = Allocate(0);
        using MemoryBuffer1D<int, Stride1D.Dense> theirs = accelerator.Allocate1D(Count(20, 6));

        foreach (CuPoolBuffer<int> each in new[] { before, ours, after })
            each.CopyFromCPU(Count(1, 6));
        ours.View.SubView(1, 2).MemSetToZero();
        ours.View.SubView(4, 1).CopyFromCPU([9]);
        Assert.Equal([1, 0, 0, 4, 9, 6], ours.GetAsArray1D());

        ours.View.SubView(0, 2).CopyFrom(stream, theirs.View.SubView(3, 2));
        ours.View.SubView(3, 2).CopyTo(stream, theirs.View.SubView(0, 2));
        before.View.SubView(0, 1).CopyTo(stream, ours.View.SubView(5, 1));
        ours.MarkUsed(stream);
        accelerator.LoadAutoGroupedKernel(static (Index1D i, ArrayView<int> view) => { view[i] *= 2; })(stream, 6, ours.View);
        stream.Synchronize();
        Assert.Equal([46, 48, 0, 8, 18, 2], ours.GetAsArray1D());
        Assert.Equal([4, 9, 22, 23, 24, 25], theirs.GetAsArray1D());

        ours.View.SubView(2, 1).MemSet(0xff);
        Assert.Equal([48, -1], ours.View.SubView(1, 2).GetAsArray1D());
        ours.MemSetToZero();
        empty.MemSetToZero();
        Assert.Equal([.. Count(1, 6), .. new int[6], .. Count(1, 6)],
            new[] { before, ours, empty, after }.SelectMany(each => each.GetAsArray1D()));

        ours.Dispose();
        Assert.Equal(48, pool.GetStatistics().LiveBytes);
        Assert.Throws<ObjectDisposedException>(() => ours.MarkUsed(stream));

        CuPoolBuffer<int> Allocate(int length)
        {
            using DeviceBuffer<int> buffer = pool.AllocateBuffer<int>(length);
            return new CuPoolBuffer<int>(accelerator, buffer);
        }
    }

    [Fact]
    public void Memory_that_the_accelerator_cannot_reach_is_refused()
    {
        using var rig = new Rig();
        using Context context = Context.Create(builder => builder.CPU());
        using Accelerator cpu = context.CreateCPUAccelerator(0);
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(1);
        Assert.Contains("Device.Host", Assert.Throws<ArgumentException>(() => new CuPoolBuffer<int>(cpu, buffer)).Message);
    }
}
