using System.Diagnostics.CodeAnalysis;
using System.Runtime.CompilerServices;
using System.Text;

namespace CuPool;

/// <summary>Turns arguments into the C ABI's, and its failures into exceptions.</summary>
internal static unsafe class Interop
{
    /// <summary>
    /// Throws if a call failed. The objects whose handles it was given are passed here, so that the
    /// collector cannot release them during the call.
    /// </summary>
    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    public static void Check(int status, object? first = null, object? second = null, object? third = null)
    {
        if (status != CUPOOL_OK)
            Throw(status);
        GC.KeepAlive(first);
        GC.KeepAlive(second);
        GC.KeepAlive(third);
    }

    [DoesNotReturn]
    private static void Throw(int status) => throw LastFailure(status);

    /// <summary>The exception for a call that has just failed on this thread.</summary>
    public static Exception LastFailure(int status)
    {
        string message = TextAt(cupool_last_error());
        int driverError = cupool_last_driver_error();
        return (CuPoolStatus)status switch
        {
            CuPoolStatus.OutOfMemory or CuPoolStatus.OutOfResources =>
                new DeviceOutOfMemoryException(message, driverError),
            CuPoolStatus.Corrupted => new CorruptionException(message),
            CuPoolStatus.StaleHandle => new ObjectDisposedException(null, message),
            CuPoolStatus.NullArgument => new ArgumentNullException(null, message),
            CuPoolStatus.Overflow or CuPoolStatus.OutOfBounds => new ArgumentOutOfRangeException(null, message),
            CuPoolStatus.InvalidArgument or CuPoolStatus.UnknownFlag or CuPoolStatus.InvalidPointer
                or CuPoolStatus.WrongDevice or CuPoolStatus.BadDescriptor => new ArgumentException(message),
            _ => new CuPoolException(message, (CuPoolStatus)status, driverError),
        };
    }

    public static string TextAt(byte* text) => Marshal.PtrToStringUTF8((nint)text) ?? "";

    /// <summary>Terminated UTF-8, or null.</summary>
    public static byte[]? NameBytes(string? name, [CallerArgumentExpression(nameof(name))] string? parameter = null)
    {
        if (name is not null && name.Contains('\0'))
            throw new ArgumentException("It has a null character; remove it.", parameter);
        return name is null ? null : Encoding.UTF8.GetBytes(name + "\0");
    }

    public static ulong Size(long value, [CallerArgumentExpression(nameof(value))] string? parameter = null)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(value, parameter);
        return (ulong)value;
    }

    public static ulong BytesOf<T>(long length, [CallerArgumentExpression(nameof(length))] string? parameter = null)
        where T : unmanaged
    {
        ArgumentOutOfRangeException.ThrowIfGreaterThan(length, long.MaxValue / sizeof(T), parameter);
        return Size(length, parameter) * (ulong)sizeof(T);
    }

    public static ulong HandleOf(CuPoolObject value, [CallerArgumentExpression(nameof(value))] string? parameter = null)
    {
        ArgumentNullException.ThrowIfNull(value, parameter);
        return value.Handle;
    }

    public static uint Flags(CopyMode mode) => (mode & ~CopyMode.Ordered) switch
    {
        CopyMode.Wait => CUPOOL_COPY_WAIT,
        CopyMode.Async => 0,
        CopyMode.AsyncHost => CUPOOL_COPY_ASYNC_HOST,
        CopyMode.AsyncRelayed => CUPOOL_COPY_NO_WAIT,
        _ => throw new ArgumentOutOfRangeException(nameof(mode), mode, "It is no CopyMode."),
    } | ((mode & CopyMode.Ordered) != 0 ? CUPOOL_COPY_ORDERED : 0);

    public static CopyMode OrderedIf(bool ordered) => ordered ? CopyMode.Ordered : 0;

    public static uint MarkFlags(bool ordered) => ordered ? CUPOOL_MARK_ORDERED : 0;

    /// <summary>Calls a function that fills an array of structs and counts how many there are, until they all fit.</summary>
    public static TItem[] ListAll<TRaw, TItem>(Pool? pool, delegate*<ulong, TRaw*, ulong, ulong*, int> list, Func<TRaw, TItem> convert)
        where TRaw : unmanaged
    {
        for (ulong count = 0; ;)
        {
            // Other threads may allocate between two calls.
            var raw = new TRaw[count + count / 8 + 16];
            raw[0] = Sized<TRaw>();
            fixed (TRaw* first = raw)
                Check(list(pool?.Handle ?? 0, first, (ulong)raw.Length, &count), pool);
            if (count > (ulong)raw.Length)
                continue;
            var items = new TItem[count];
            for (int i = 0; i < items.Length; i++)
                items[i] = convert(raw[i]);
            return items;
        }
    }

    /// <summary>A zeroed struct of the ABI, with its first field, struct_size, set.</summary>
    public static T Sized<T>() where T : unmanaged
    {
        T value = default;
        *(uint*)&value = (uint)sizeof(T);
        return value;
    }
}
