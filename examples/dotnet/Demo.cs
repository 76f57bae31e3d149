// Sends numbers through a raw block and an owned buffer, and checks that they come back.
using System.Runtime.InteropServices;
using CuPool.Raw;
using static CuPool.Raw.Native;

internal static unsafe class Demo
{
    private const int Count = 1 << 18;
    private const ulong Bytes = Count * sizeof(uint);

    private static string? LastError => Marshal.PtrToStringUTF8((nint)cupool_last_error());

    private static void Check(int status)
    {
        if (status != CUPOOL_OK)
            throw new InvalidOperationException(LastError);
    }

    private static ulong OpenDevice()
    {
        ulong device;
        int status = cupool_device_open(0, &device);
        if (status is CUPOOL_ERROR_NO_DRIVER or CUPOOL_ERROR_DRIVER_TOO_OLD or CUPOOL_ERROR_NO_DEVICE)
        {
            Console.WriteLine($"C#: no GPU, so using the host device ({LastError})");
            status = cupool_device_open(CUPOOL_HOST, &device);
        }
        Check(status);
        return device;
    }

    private static int Main()
    {
        ulong device = OpenDevice(), stream, pool;
        var info = new cupool_device_info { struct_size = (uint)sizeof(cupool_device_info) };
        Check(cupool_device_get_info(device, &info));
        Check(cupool_stream_create(device, 0, &stream));
        fixed (byte* name = "demo\0"u8)
        {
            var options = new cupool_pool_options { struct_size = (uint)sizeof(cupool_pool_options), name = name };
            Check(cupool_pool_create(device, &options, &pool));
        }

        ulong raw, buffer, owned, ownedBytes;
        Check(cupool_alloc(pool, Bytes, stream, &raw));
        Check(cupool_buffer_alloc(pool, Bytes, stream, &buffer));
        Check(cupool_buffer_get_range(buffer, &owned, &ownedBytes));

        // A copy has finished with an array when it returns, so the collector may then move it.
        uint[] sent = Enumerable.Range(0, Count).Select(i => (uint)i * 7).ToArray();
        uint[] received = new uint[Count];
        fixed (uint* source = sent)
            Check(cupool_copy(raw, (ulong)source, Bytes, stream, 0));
        Check(cupool_copy(owned, raw, ownedBytes, stream, 0));
        fixed (uint* destination = received)
            Check(cupool_copy((ulong)destination, owned, Bytes, stream, 0));
        if (!sent.SequenceEqual(received))
        {
            Console.Error.WriteLine("C#: the bytes came back changed");
            return 1;
        }

        Check(cupool_free(raw, stream));
        Check(cupool_release(buffer));
        var stats = new cupool_pool_stats { struct_size = (uint)sizeof(cupool_pool_stats) };
        Check(cupool_pool_get_stats(pool, &stats));
        Console.WriteLine($"C#: {Bytes} bytes came back intact from {Marshal.PtrToStringUTF8((nint)info.name)}");
        Console.WriteLine(
            $"    {stats.alloc_count} allocated, {stats.free_count} freed; bytes: {stats.live_bytes} live, " +
            $"{stats.peak_live_bytes} at peak, {stats.idle_bytes} idle, {stats.reserved_bytes} reserved");

        foreach (ulong handle in new[] { device, stream, pool })
            Check(cupool_release(handle));
        return 0;
    }
}
