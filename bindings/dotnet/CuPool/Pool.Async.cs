namespace CuPool;

public sealed partial class Pool
{
    /// <summary>
    /// Allocates a buffer, and enqueues a copy of the values into it. They must stay unchanged until the task ends.
    /// If it fails or is cancelled, the buffer is freed.
    /// </summary>
    public Task<DeviceBuffer<T>> UploadAsync<T>(ReadOnlyMemory<T> values, DeviceStream? stream = null,
        CancellationToken cancellationToken = default) where T : unmanaged
    {
        stream ??= Stream;
        DeviceBuffer<T> buffer = AllocateBuffer<T>(values.Length, stream);
        try
        {
            return Finish(buffer.CopyFromAsync(values, stream, cancellationToken));
        }
        catch
        {
            buffer.Dispose();
            throw;
        }

        async Task<DeviceBuffer<T>> Finish(Task copy)
        {
            try
            {
                await copy.ConfigureAwait(false);
                return buffer;
            }
            catch
            {
                buffer.Dispose();
                throw;
            }
        }
    }

    /// <inheritdoc cref="UploadAsync{T}(ReadOnlyMemory{T}, DeviceStream?, CancellationToken)"/>
    public Task<DeviceBuffer<T>> UploadAsync<T>(T[] values, DeviceStream? stream = null, CancellationToken cancellationToken = default)
        where T : unmanaged
    {
        ArgumentNullException.ThrowIfNull(values);
        return UploadAsync(new ReadOnlyMemory<T>(values), stream, cancellationToken);
    }
}
