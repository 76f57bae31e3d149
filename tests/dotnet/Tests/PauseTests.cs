using static CuPool.Tests.Rig;

namespace CuPool.Tests;

/// <summary>Expandable pools, and pausing them.</summary>
public class PauseTests
{
    private static readonly PoolOptions Expandable = new() { Expandable = true, Name = "job" };

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public async Task A_paused_pool_refuses_work_and_comes_back_with_its_bytes(int ordinal)
    {
        using var rig = new Rig(ordinal, Expandable);
        int[] values = Count(1, 2 * MiB);
        using DeviceBuffer<int> buffer = rig.Pool.Upload(values, rig.A);
        rig.Pool.Pause();
        rig.Pool.Pause();
        CuPoolException[] refusals =
        [
            Assert.Throws<CuPoolException>(() => rig.Pool.Allocate(4)),
            Assert.Throws<CuPoolException>(() => buffer.Fill(0)),
            Assert.Throws<CuPoolException>(() => buffer.ToArray()),
            await Assert.ThrowsAsync<CuPoolException>(() => buffer.CopyFromAsync(new int[1])),
        ];
        Assert.All(refusals, refusal => Assert.Equal(CuPoolStatus.Paused, refusal.Status));
        rig.Pool.Resume();
        rig.Pool.Resume();
        Assert.True(values.AsSpan().SequenceEqual(buffer.ToArray()));
    }

    [Theory, InlineData(true), InlineData(false)]
    public void Statistics_show_what_is_paused(bool keep)
    {
        using var rig = new Rig(Gpu, Expandable);
        using DeviceBuffer<byte> buffer = rig.Pool.AllocateBuffer<byte>(8 * MiB);
        rig.Pool.Pause(keep);
        PoolStatistics figures = rig.Pool.GetStatistics();
        Assert.Equal((true, 8 * MiB, 0), (figures.IsPaused, figures.PausedBytes, figures.ReservedBytes));
        Assert.Equal(keep ? 8 * MiB : 0, figures.BackupBytes);
        rig.Pool.Resume();
        figures = rig.Pool.GetStatistics();
        Assert.Equal((false, 0, 0), (figures.IsPaused, figures.PausedBytes, figures.BackupBytes));
    }

    [Fact]
    public void What_the_collector_frees_during_a_pause_is_not_restored()
    {
        using var rig = new Rig(Gpu, Expandable);
        using DeviceBuffer<int> kept = rig.Pool.Upload([7]);
        List<DeviceBuffer<byte>> held = Apart(() => new List<DeviceBuffer<byte>> { rig.Pool.AllocateBuffer<byte>(32 * MiB) });
        rig.Pool.Pause();
        held.Clear();
        CollectAll();
        rig.Pool.Resume();
        Assert.Equal(2 * MiB, rig.Pool.GetStatistics().ReservedBytes);
        Assert.Equal([7], kept.ToArray());
    }

    [Fact]
    public void A_resume_with_no_room_raises_pressure_and_loses_nothing()
    {
        using var rig = new Rig(Gpu, Expandable);
        using DeviceBuffer<int> kept = rig.Pool.Upload([7]);
        rig.Pool.Pause();
        rig.Pool.Options = Expandable with { HeadroomFraction = 1 };
        Assert.Contains("stays paused", Assert.Throws<DeviceOutOfMemoryException>(rig.Pool.Resume).Message);
        rig.Pool.Pressure += (_, _) => rig.Pool.Options = Expandable;
        rig.Pool.Resume();
        Assert.Equal([7], kept.ToArray());
    }

    [Fact]
    public void The_setting_is_reported_apart_from_the_flags()
    {
        using var rig = new Rig(Gpu, Expandable with { Flags = PoolFlags.OrdinaryInCapture });
        Assert.Equal((true, PoolFlags.OrdinaryInCapture), (rig.Pool.Options.Expandable, rig.Pool.Options.Flags));
        using Pool other = rig.Device.CreatePool();
        Assert.False(other.Options.Expandable);
        Assert.Equal(CuPoolStatus.NotSupported, Assert.Throws<CuPoolException>(() => other.Pause()).Status);
    }
}
