using System.Reflection;
using System.Text;

namespace CuPool.Tests;

public sealed unsafe class CheckingTests : IDisposable
{
    private const string Poke = """
        .version 7.0
        .target sm_50
        .address_size 64
        .visible .entry poke(.param .u64 at)
        {
            .reg .u64 %a;
            ld.param.u64 %a, [at];
            st.u8 [%a], 7;
            ret;
        }
        """;

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void An_overrun_is_reported_with_its_line_and_its_twin_is_not(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { Flags = PoolFlags.Checked });
        using DeviceBuffer<byte> buffer = rig.Pool.AllocateBuffer<byte>("weights", 1001, rig.A);
        Write(rig, buffer.Pointer + 1000);
        rig.Pool.Check();
        Write(rig, buffer.Pointer + 1001);
        CorruptionException found = Assert.Throws<CorruptionException>(rig.Pool.Check);
        Assert.Equal(CuPoolStatus.Corrupted, found.Status);
        Assert.Matches(@"offset 1001 .*""weights"".*CheckingTests.*still live", found.Message);
        rig.Pool.Check();
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_disposed_buffer_is_poison_and_a_write_to_it_is_reported(int ordinal)
    {
        using var rig = new Rig(ordinal, new PoolOptions { Flags = PoolFlags.Checked });
        DeviceBuffer<float> buffer = rig.Pool.AllocateBuffer<float>(100, rig.A);
        Assert.All(buffer.ToArray(), value => Assert.True(float.IsNaN(value)));
        DevicePointer stale = buffer.Pointer;
        buffer.Dispose();
        Write(rig, stale + 8);
        Assert.Matches("after it was freed.*freed at .*CheckingTests", Assert.Throws<CorruptionException>(rig.Pool.Check).Message);
    }

    [Fact]
    public void A_write_to_disposed_host_memory_is_reported_with_the_line_of_its_free()
    {
        using var rig = new Rig(Device.HostOrdinal, new PoolOptions { Flags = PoolFlags.Checked });
        HostMemory<byte> memory = rig.Pool.Rent<byte>(100, rig.A);
        DevicePointer stale = memory.Pointer;
        memory.Dispose();
        Write(rig, stale + 8);
        Assert.Matches("after it was freed.*freed at .*CheckingTests", Assert.Throws<CorruptionException>(rig.Pool.Check).Message);
    }

    [Fact]
    public void A_report_on_a_scopes_member_has_both_lines()
    {
        using var rig = new Rig(Device.HostOrdinal, new PoolOptions { Flags = PoolFlags.Checked });
        DevicePointer stale;
        using (Scope scope = rig.Pool.CreateScope(stream: rig.A))
            stale = scope.Allocate(100);
        Write(rig, stale + 8);
        Assert.Matches("allocated at .*CheckingTests.*freed at .*CheckingTests", Assert.Throws<CorruptionException>(rig.Pool.Check).Message);
    }

    /// <summary>A checked pool turns source lines on for the process, and other tests count managed bytes.</summary>
    public void Dispose()
    {
        Type lines = typeof(Pool).Assembly.GetType("CuPool.SourceLine", throwOnError: true)!;
        lines.GetProperty("IsWanted")!.SetValue(null, false);
        lines.GetField("isChecking", BindingFlags.Static | BindingFlags.NonPublic)!.SetValue(null, false);
    }

    /// <summary>On a real GPU it is a kernel. The simulated one runs only the kernels of the C tests.</summary>
    private static void Write(Rig rig, DevicePointer at)
    {
        (nint stream, ulong address) = (rig.A.Native, at.Address);
        if (stream == 0)
        {
            *(byte*)address = 7;
            return;
        }
        Cuda.CurrentContext = rig.Device.Native;
        if (Rig.IsSimulated)
        {
            Cuda.Check(((delegate* unmanaged<ulong, byte, nuint, nint, int>)Cuda.Find("cuMemsetD8Async", 3020))(address, 7, 1, stream));
        }
        else
        {
            nint module, function;
            void* argument = &address;
            fixed (byte* text = Encoding.ASCII.GetBytes(Poke + "\0"), name = "poke\0"u8)
            {
                Cuda.Check(((delegate* unmanaged<nint*, byte*, int>)Cuda.Find("cuModuleLoadData", 2000))(&module, text));
                Cuda.Check(((delegate* unmanaged<nint*, nint, byte*, int>)Cuda.Find("cuModuleGetFunction", 2000))(&function, module, name));
            }
            Cuda.Check(((delegate* unmanaged<nint, uint, uint, uint, uint, uint, uint, uint, nint, void**, void**, int>)
                Cuda.Find("cuLaunchKernel", 4000))(function, 1, 1, 1, 1, 1, 1, 0, stream, &argument, null));
        }
        Cuda.CurrentContext = 0;
    }
}
