namespace CuPool;

/// <summary>A failure that is neither a bad argument, a disposed object nor a lack of memory.</summary>
public class CuPoolException : Exception
{
    /// <summary>Creates one.</summary>
    public CuPoolException(string message, CuPoolStatus status, int driverError) : base(message)
    {
        Status = status;
        DriverError = driverError;
    }

    /// <summary>What kind of failure it is.</summary>
    public CuPoolStatus Status { get; }

    /// <summary>The driver's <c>CUresult</c>, or 0 if the driver had no part in it.</summary>
    public int DriverError { get; }
}

/// <summary>A checked pool has found a write outside a block, or to a freed one.</summary>
public sealed class CorruptionException : CuPoolException
{
    /// <summary>Creates one.</summary>
    public CorruptionException(string message) : base(message, CuPoolStatus.Corrupted, 0)
    {
    }
}

/// <summary>A pool or a workspace has no room. The message says where the memory has gone.</summary>
public sealed class DeviceOutOfMemoryException : OutOfMemoryException
{
    /// <summary>Creates one.</summary>
    public DeviceOutOfMemoryException(string message, int driverError) : base(message) => DriverError = driverError;

    /// <summary>The driver's <c>CUresult</c>, or 0 if the driver had no part in it.</summary>
    public int DriverError { get; }
}

/// <summary>The statuses of the native library.</summary>
public enum CuPoolStatus
{
    /// <summary>Success.</summary>
    Ok = CUPOOL_OK,
    /// <summary>A value that the call does not accept.</summary>
    InvalidArgument = CUPOOL_ERROR_INVALID_ARGUMENT,
    /// <summary>A null pointer where one is needed.</summary>
    NullArgument = CUPOOL_ERROR_NULL_ARGUMENT,
    /// <summary>A flag or option that the native library lacks.</summary>
    UnknownFlag = CUPOOL_ERROR_UNKNOWN_FLAG,
    /// <summary>A value that was never a handle.</summary>
    InvalidHandle = CUPOOL_ERROR_INVALID_HANDLE,
    /// <summary>A handle that was released.</summary>
    StaleHandle = CUPOOL_ERROR_STALE_HANDLE,
    /// <summary>A handle of another kind.</summary>
    WrongHandleKind = CUPOOL_ERROR_WRONG_HANDLE_KIND,
    /// <summary>A pointer that is unknown, interior or already freed.</summary>
    InvalidPointer = CUPOOL_ERROR_INVALID_POINTER,
    /// <summary>It is not the caller's to free, adopt or detach.</summary>
    Ownership = CUPOOL_ERROR_OWNERSHIP,
    /// <summary>A size or range that would wrap.</summary>
    Overflow = CUPOOL_ERROR_OVERFLOW,
    /// <summary>A range past the end of its block or buffer.</summary>
    OutOfBounds = CUPOOL_ERROR_OUT_OF_BOUNDS,
    /// <summary>Arguments that belong to different devices.</summary>
    WrongDevice = CUPOOL_ERROR_WRONG_DEVICE,
    /// <summary>No room on the device, or within a limit.</summary>
    OutOfMemory = CUPOOL_ERROR_OUT_OF_MEMORY,
    /// <summary>No host memory or handle left for bookkeeping.</summary>
    OutOfResources = CUPOOL_ERROR_OUT_OF_RESOURCES,
    /// <summary>It would spoil a graph capture, which stays valid.</summary>
    Capture = CUPOOL_ERROR_CAPTURE,
    /// <summary>The CUDA driver could not be loaded or started.</summary>
    NoDriver = CUPOOL_ERROR_NO_DRIVER,
    /// <summary>The driver is older than CUDA 12.0.</summary>
    DriverTooOld = CUPOOL_ERROR_DRIVER_TOO_OLD,
    /// <summary>No GPU has that ordinal.</summary>
    NoDevice = CUPOOL_ERROR_NO_DEVICE,
    /// <summary>The device or the pool cannot do this.</summary>
    NotSupported = CUPOOL_ERROR_NOT_SUPPORTED,
    /// <summary>The context is gone, or has a sticky error.</summary>
    DeviceLost = CUPOOL_ERROR_DEVICE_LOST,
    /// <summary>A GPU call in a child forked after CUDA started.</summary>
    Forked = CUPOOL_ERROR_FORKED,
    /// <summary>A GPU call while the process exits.</summary>
    Exiting = CUPOOL_ERROR_EXITING,
    /// <summary>Any other failure of a driver call.</summary>
    Driver = CUPOOL_ERROR_DRIVER,
    /// <summary>A descriptor that is short, damaged, or for something else.</summary>
    BadDescriptor = CUPOOL_ERROR_BAD_DESCRIPTOR,
    /// <summary>The pool is paused, and has no memory on the device.</summary>
    Paused = CUPOOL_ERROR_PAUSED,
    /// <summary>A checked pool has found a stray write.</summary>
    Corrupted = CUPOOL_ERROR_CORRUPTED,
}
