namespace TensorLibrary;

/// <summary>What the library asks of an allocator. It has one for each GPU.</summary>
public interface IDeviceAllocator : IDisposable
{
    /// <summary>Throws an <see cref="OutOfMemoryException"/> if there is no room.</summary>
    IDeviceMemory Allocate(long bytes);

    /// <summary>The share of the GPU that is in use, from 0 to 1.</summary>
    float GetAllocatedMemoryRatio();
}

/// <summary>The memory of a tensor. The library frees it when the last view of the tensor has gone.</summary>
public interface IDeviceMemory
{
    ulong Address { get; }

    void Free();
}
