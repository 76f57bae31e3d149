// Sends numbers through a raw block and an owned buffer, and checks that they come back.
using CuPool;

using Device device = OpenDevice();
using Pool pool = device.CreatePool(new PoolOptions { Name = "demo" });
int[] sent = [.. Enumerable.Range(0, 1 << 18).Select(i => 7 * i)];
int[] received = new int[sent.Length];

// A buffer is freed by Dispose, or else by the collector. A raw block is ours until Free.
using (DeviceBuffer<int> buffer = pool.Upload(sent))
{
    DevicePointer raw = pool.Allocate(buffer.ByteLength);
    device.Stream.Copy(raw, buffer.Pointer, buffer.ByteLength, CopyMode.Async);
    buffer.Fill(0);
    device.Stream.Copy(buffer.Pointer, raw, buffer.ByteLength, CopyMode.Async);
    pool.Free(raw);
    await buffer.CopyToAsync(received);
}

if (!sent.SequenceEqual(received))
{
    Console.Error.WriteLine("C#: the bytes came back changed");
    return 1;
}
PoolStatistics stats = pool.GetStatistics();
Console.WriteLine($"C#: {sent.Length * sizeof(int)} bytes came back intact from {device.Info.Name}");
Console.WriteLine(
    $"    {stats.AllocationCount} allocated, {stats.FreeCount} freed; bytes: {stats.LiveBytes} live, " +
    $"{stats.PeakLiveBytes} at peak, {stats.IdleBytes} idle, {stats.ReservedBytes} reserved");
return 0;

static Device OpenDevice()
{
    try
    {
        return Device.Open(0);
    }
    catch (CuPoolException failure) when (failure.Status is CuPoolStatus.NoDriver or CuPoolStatus.DriverTooOld or CuPoolStatus.NoDevice)
    {
        Console.WriteLine($"C#: no GPU, so using the host device ({failure.Message})");
        return Device.Host;
    }
}
