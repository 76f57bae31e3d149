using System.Buffers;
using System.Runtime.InteropServices;
using static CuPool.Tests.Rig;

namespace CuPool.Tests;

public class CancellationTests
{
    /// <summary>An array that counts its pins.</summary>
    private sealed class Watched(int length) : MemoryManager<int>
    {
        public int[] Values { get; } = new int[length];

        public int Pins { get; private set; }

        public override Span<int> GetSpan() => Values;

        public override unsafe MemoryHandle Pin(int elementIndex = 0)
        {
            Pins++;
            var pin = GCHandle.Alloc(Values, GCHandleType.Pinned);
            return new MemoryHandle((void*)pin.AddrOfPinnedObject(), pin, this);
        }

        public override void Unpin() => Pins--;

        protected override void Dispose(bool disposing)
        {
        }
    }

    [Theory, InlineData(100), InlineData(MiB)]
    public async Task Cancelling_ends_the_tasks_at_once_and_their_arrays_are_never_touched_again(int length)
    {
        using var rig = new Rig();
        using var cancel = new CancellationTokenSource();
        using Scope scope = rig.Pool.CreateScope(stream: rig.A);
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(length, rig.A);
        int[] source = Count(5, length);
        using Watched first = new(length), second = new(length);
        Hold(rig.A);
        Task[] tasks =
        [
            buffer.CopyFromAsync(source, cancel.Token),
            buffer.CopyToAsync(first.Memory, cancel.Token),
            rig.A.CopyAsync(second.Memory, buffer.Pointer, cancel.Token),
            buffer.ToArrayAsync(cancellationToken: cancel.Token),
            rig.Pool.UploadAsync(source, rig.A, cancel.Token),
            rig.A.SynchronizeAsync(cancel.Token),
            scope.SynchronizeAsync(cancel.Token),
        ];
        Task other = rig.A.SynchronizeAsync();
        Assert.DoesNotContain(tasks, task => task.IsCompleted);

        cancel.Cancel();
        foreach (Task task in tasks)
            Assert.Equal(cancel.Token, (await Assert.ThrowsAnyAsync<OperationCanceledException>(() => task)).CancellationToken);
        Assert.Equal((0, 0, false), (first.Pins, second.Pins, other.IsCompleted));
        Array.Fill(source, -1);

        OpenGate();
        rig.A.Synchronize();
        Assert.True(other.IsCompletedSuccessfully && buffer.ToArray().AsSpan().SequenceEqual(Count(5, length)));
        Assert.False(first.Values.AsSpan().ContainsAnyExcept(0) || second.Values.AsSpan().ContainsAnyExcept(0));
        Assert.Equal((buffer.ByteLength, 0), (rig.LiveBytes, rig.Device.PinnedPool.GetStatistics().LiveBytes));
    }

    [Theory, InlineData(true), InlineData(false)]
    public async Task A_copy_that_cannot_be_called_back_ends_its_task_when_it_has_run(bool pinned)
    {
        using var rig = new Rig();
        using var cancel = new CancellationTokenSource();
        int length = pinned ? 100 : 6 * MiB;
        using DeviceBuffer<int> buffer = rig.Pool.AllocateBuffer<int>(length, rig.A);
        using MemoryManager<int> source = pinned ? rig.Device.PinnedPool.Rent<int>(length) : new Watched(length);
        using MemoryManager<int> destination = pinned ? rig.Device.PinnedPool.Rent<int>(length) : new Watched(length);
        source.GetSpan().Fill(7);
        Hold(rig.A);
        Task[] tasks = [buffer.CopyFromAsync(source.Memory, cancel.Token), buffer.CopyToAsync(destination.Memory, cancel.Token)];
        Task<int[]> ofItsOwn = buffer.ToArrayAsync(cancellationToken: cancel.Token);
        cancel.Cancel();
        await Assert.ThrowsAnyAsync<OperationCanceledException>(() => ofItsOwn);
        await Task.Delay(20);
        Assert.DoesNotContain(tasks, task => task.IsCompleted);
        OpenGate();
        foreach (Task task in tasks)
            await Assert.ThrowsAnyAsync<OperationCanceledException>(() => task);
        Assert.False(destination.GetSpan().ContainsAnyExcept(7));
    }

    [Fact]
    public async Task A_download_that_races_its_cancellation_is_whole_or_leaves_the_array_alone()
    {
        using var rig = new Rig();
        using DeviceBuffer<int> buffer = rig.Pool.Upload(Count(1, MiB / 4), rig.A);
        int[] received = new int[buffer.Length];
        for (int round = 0; round < 200; round++)
        {
            using var cancel = new CancellationTokenSource();
            Task copy = buffer.CopyToAsync(received, cancel.Token);
            Thread.SpinWait(round * 50);
            cancel.Cancel();
            await copy.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing | ConfigureAwaitOptions.ContinueOnCapturedContext);
            Assert.Equal(copy.IsCanceled ? (0, 0) : (1, received.Length), (received[0], received[^1]));
            Array.Clear(received);
            rig.A.Synchronize();
            Assert.False(received.AsSpan().ContainsAnyExcept(0));
        }
    }

    [Fact]
    public async Task An_array_is_held_though_its_stream_is_disposed_while_the_copy_is_enqueued()
    {
        Simulator.Require();
        using var rig = new Rig();
        using DeviceBuffer<int> buffer = rig.Pool.Upload(Count(1, 2 * MiB), rig.A);
        using var destination = new Watched(2 * MiB);
        Hold(rig.A);
        Simulator.Before("cuMemcpyAsync", () => Task.Run(rig.A.Dispose).Wait());
        Task copy = rig.A.CopyAsync(destination.Memory, buffer.Pointer);
        Assert.Equal((true, 1, false), (rig.A.IsDisposed, destination.Pins, copy.IsCompleted));
        OpenGate();
        await copy;
        Assert.Equal((0, 2 * MiB), (destination.Pins, destination.Values[^1]));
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
