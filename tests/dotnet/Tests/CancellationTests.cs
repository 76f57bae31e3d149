using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class CancellationTests
{
    [Theory, InlineData(100), InlineData(6 * MiB)]
    public async Task Cancelling_ends_the_wait_and_the_copies_still_run(int length)
    {
        using var rig = new Rig();
        using var cancel = new CancellationTokenSource();
        using Scope scope = rig.Pool.CreateScope(stream: rig.A);
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(length, rig.A);
        int[] first = new int[length], second = new int[length];
        Hold(rig.A);
        (Task upload, WeakReference source) = Apart(() =>
        {
            int[] temporary = Count(5, length);
            return (buffer.CopyFromAsync(temporary, cancel.Token), new WeakReference(temporary));
        });
        Task[] tasks =
        [
            upload,
            buffer.CopyToAsync(first, cancel.Token),
            rig.A.CopyAsync<int>(buffer.Pointer, Count(9, 1), cancel.Token),
            rig.A.CopyAsync<int>(second, buffer.Pointer, cancel.Token),
            rig.A.SynchronizeAsync(cancel.Token),
            scope.SynchronizeAsync(cancel.Token),
        ];
        Task other = rig.A.SynchronizeAsync();
        Assert.DoesNotContain(tasks, task => task.IsCompleted);

        cancel.Cancel();
        foreach (Task task in tasks)
            Assert.Equal(cancel.Token, (await Assert.ThrowsAsync<TaskCanceledException>(() => task)).CancellationToken);
        CollectAll();
        Assert.True(source.IsAlive && !other.IsCompleted);

        OpenGate();
        rig.A.Synchronize();
        Assert.True(other.IsCompletedSuccessfully && first.AsSpan().SequenceEqual(Count(5, length)));
        Assert.Equal((9, 6, length + 4), (second[0], second[1], second[^1]));
        await Task.Delay(50);
        CollectAll();
        Assert.False(source.IsAlive);
    }

    [Fact]
    public void Pinned_memory_is_held_after_a_cancellation_until_the_copy_has_run()
    {
        using var rig = new Rig(options: new PoolOptions { Memory = MemoryKind.Pinned });
        using var cancel = new CancellationTokenSource();
        using DeviceBuffer<int> buffer = rig.Device.Pool.AllocateBuffer<int>(100, rig.A);
        using (HostMemory<int> pinned = rig.Pool.Rent<int>(100, rig.B))
        {
            Hold(rig.A);
            Task copy = buffer.CopyToAsync(pinned.Memory, rig.A, cancel.Token);
            cancel.Cancel();
            Assert.True(copy.IsCanceled);
        }
        Assert.Equal(400, rig.LiveBytes);
        OpenGate();
        rig.A.Synchronize();
        Assert.Equal(0, rig.LiveBytes);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void A_token_that_is_cancelled_already_starts_nothing(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using DeviceBuffer<int> buffer = rig.Pool.Upload([7], rig.A);
        var cancelled = new CancellationToken(canceled: true);
        int[] values = [1];
        Task[] tasks = [buffer.CopyFromAsync(values, cancelled), buffer.CopyToAsync(values, cancelled), rig.A.SynchronizeAsync(cancelled)];
        Assert.All(tasks, task => Assert.True(task.IsCanceled));
        Assert.Equal(("7", 1), (buffer.Format(), values[0]));
        Assert.Throws<ArgumentException>(() => { _ = buffer.CopyFromAsync(new int[2], cancelled); });
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public async Task A_token_that_lives_on_keeps_no_finished_task(int ordinal)
    {
        using var rig = new Rig(ordinal);
        using var cancel = new CancellationTokenSource();
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(1, rig.A);
        WeakReference task = Apart(() => new WeakReference(buffer.CopyFromAsync(Count(3, 1), cancel.Token)));
        // Before there were tokens, `default` here meant no stream. It must still compile.
        int[] received = [0];
        await buffer.CopyToAsync(received, default);
        await buffer.CopyToAsync(received, rig.A, default);
        await Task.Delay(50);
        CollectAll();
        Assert.Equal((3, false), (received[0], task.IsAlive));
    }
}
