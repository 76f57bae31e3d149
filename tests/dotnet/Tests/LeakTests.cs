namespace CuPool.Tests;

public class LeakTests
{
    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Each_way_to_allocate_takes_a_tag(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DevicePointer raw = rig.Pool.Allocate("raw é", 100, rig.A);
        using var buffer = rig.Pool.AllocateBuffer<int>("buffer", 50, rig.B);
        using var upload = rig.Pool.Upload("upload", new byte[300]);
        using var plain = rig.Pool.AllocateBuffer<byte>(400);

        LiveBlock[] blocks = [.. rig.Pool.GetLiveBlocks().OrderBy(block => block.Bytes)];
        Assert.Equal(["raw é", "buffer", "upload", ""], blocks.Select(block => block.Tag));
        Assert.Equal([rig.A.Id, rig.B.Id], blocks[..2].Select(block => block.StreamId));
        Assert.Equal((raw, rig.Pool.Id, rig.Pool.Name, ordinal), (blocks[0].Start, blocks[0].PoolId, blocks[0].PoolName, blocks[0].Ordinal));
        Assert.True(blocks[1].IsInBuffer && !blocks[0].IsInBuffer && blocks[0].Age < TimeSpan.FromHours(1));
        Assert.Contains(LiveBlock.GetAll(), block => block.Start == raw);
        rig.Pool.Free(raw);
    }

    [Fact]
    public void A_long_list_is_whole_and_a_bad_tag_is_refused()
    {
        using var rig = new Rig(Rig.Host);
        DevicePointer[] pointers = [.. Rig.Count(0, 1000).Select(i => rig.Pool.Allocate($"{i}", 1))];
        Assert.Contains("127 bytes", Assert.Throws<ArgumentException>(() => rig.Pool.Allocate(new string('é', 64), 1)).Message);
        Assert.Equal("tag", Assert.Throws<ArgumentException>(() => rig.Pool.Allocate("a\0", 1)).ParamName);
        Assert.Equal(Rig.Count(0, 1000), rig.Pool.GetLiveBlocks().Select(block => int.Parse(block.Tag)).Order());
        Array.ForEach(pointers, pointer => rig.Pool.Free(pointer));
        rig.Pool.Dispose();
        Assert.Throws<ObjectDisposedException>(rig.Pool.GetLiveBlocks);
    }

    [Theory, MemberData(nameof(Rig.Devices), MemberType = typeof(Rig))]
    public void Segments_show_the_holes_between_blocks(int ordinal)
    {
        using var rig = new Rig(ordinal);
        DeviceBuffer<byte>[] blocks = [.. Rig.Count(0, 3).Select(_ => rig.Pool.AllocateBuffer<byte>(1000, rig.A))];
        blocks[1].Dispose();
        SegmentInfo segment = Assert.Single(rig.Pool.GetSegments());
        Assert.Equal((blocks[0].Pointer, rig.A.Id, true, false), (segment.Start, segment.StreamId, segment.IsForSmallBlocks, segment.IsInGraphHeap));
        Assert.Equal((2048, 2, 0, 0), (segment.LiveBytes, segment.LiveBlocks, segment.QueuedBytes, segment.QueuedBlocks));
        Assert.Equal((segment.Bytes - 2048, 2), (segment.IdleBytes, segment.IdleBlocks));
        Array.ForEach(blocks, block => block.Dispose());
    }

    [Fact]
    public void Leaks_are_printed_at_exit_with_the_line_that_allocated_them()
    {
        using var rig = new Rig();
        string printed = Rig.ErrorsOfChild(["leak"], "CUPOOL_LEAKS", "CUPOOL_SOURCE_LINES");
        Assert.StartsWith("cupool: live at exit: 5000 bytes in 2 blocks", printed);
        Assert.Matches(@"4000 bytes in 1 block, from \S*Program\.cs:\d+, pool", printed);
        Assert.Matches(@"1000 bytes in 1 block, tag ""lost"", from \S*Program\.cs:\d+, pool", printed);
    }
}
