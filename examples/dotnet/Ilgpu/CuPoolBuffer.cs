// An ILGPU buffer whose memory is cupool's. This file needs only the ILGPU and CuPool packages.
using System;
using ILGPU;
using ILGPU.Runtime;
using ILGPU.Runtime.Cuda;

namespace CuPool.Ilgpu;

/// <summary>
/// A <see cref="DeviceBuffer{T}"/> as ILGPU sees it. It works wherever the result of <c>Allocate1D</c> does,
/// and holds the memory until it is disposed, so the <see cref="DeviceBuffer{T}"/> may be disposed first.
/// </summary>
public sealed class CuPoolBuffer<T> : MemoryBuffer1D<T, Stride1D.Dense> where T : unmanaged
{
    /// <param name="accelerator">A CUDA accelerator, or for memory of <see cref="Device.Host"/> a CPU one.</param>
    /// <param name="buffer">Memory of a device that wraps the accelerator's context.</param>
    public CuPoolBuffer(Accelerator accelerator, DeviceBuffer<T> buffer) : base(accelerator, ViewOf(accelerator, buffer))
    {
    }

    /// <summary>
    /// Call this before a kernel uses the buffer on another stream than the one it was allocated on. That stream
    /// then waits for the allocation, and the memory is not reused before it has finished. ILGPU's copies and
    /// fills of this buffer do so themselves.
    /// </summary>
    public void MarkUsed(AcceleratorStream stream)
    {
        ObjectDisposedException.ThrowIf(IsDisposed, this);
        ((Storage)Buffer).MarkUsed(stream);
    }

    private static ArrayView<T> ViewOf(Accelerator accelerator, DeviceBuffer<T> buffer)
    {
        ArgumentNullException.ThrowIfNull(accelerator);
        using Device device = Device.Of(buffer);
        bool matches = device.Info.Ordinal == Device.HostOrdinal
            ? accelerator.AcceleratorType == AcceleratorType.CPU
            : accelerator is CudaAccelerator && accelerator.NativePtr == device.Native;
        if (!matches)
            throw new ArgumentException(
                $"The buffer is not in the context of {accelerator.Name}; allocate it from " +
                "Device.Wrap(accelerator.NativePtr, Ownership.Borrowed), or from Device.Host for a CPU accelerator.", nameof(buffer));
        return new ArrayView<T>(new Storage(accelerator, buffer), 0, buffer.Length);
    }

    /// <summary>What views point into. ILGPU calls it for every copy and fill.</summary>
    private sealed class Storage : MemoryBuffer
    {
        private readonly DeviceBuffer<T> memory;
        private readonly Device device;

        public Storage(Accelerator accelerator, DeviceBuffer<T> buffer) : base(accelerator, buffer.Length, Interop.SizeOf<T>())
        {
            memory = buffer.Slice(0);
            device = Device.Of(memory);
            NativePtr = (nint)memory.Pointer;
        }

        public void MarkUsed(AcceleratorStream stream)
        {
            using DeviceStream on = Borrow(stream);
            memory.MarkUsed(on);
        }

        protected override void MemSet(AcceleratorStream stream, byte value, in ArrayView<byte> targetView)
        {
            using DeviceStream on = Borrow(stream);
            on.Fill(AddressOf(targetView), value, targetView.Length, CopyMode.Async);
        }

        protected override void CopyFrom(AcceleratorStream stream, in ArrayView<byte> sourceView, in ArrayView<byte> targetView) =>
            CopyTo(stream, sourceView, targetView);

        // As with ILGPU's own buffers, whoever passes host memory keeps it in place until the stream has finished.
        protected override void CopyTo(AcceleratorStream stream, in ArrayView<byte> sourceView, in ArrayView<byte> targetView)
        {
            using DeviceStream on = Borrow(stream);
            on.Copy(AddressOf(targetView), AddressOf(sourceView), targetView.Length, CopyMode.AsyncHost);
        }

        // If the constructor threw, a finalizer comes here with the fields unset.
        protected override void DisposeAcceleratorObject(bool disposing)
        {
            memory?.Dispose();
            device?.Dispose();
        }

        private static DevicePointer AddressOf(in ArrayView<byte> view) =>
            view.Length == 0 ? DevicePointer.Null : (DevicePointer)view.LoadEffectiveAddressAsPtr();

        private DeviceStream Borrow(AcceleratorStream stream)
        {
            ObjectDisposedException.ThrowIf(memory.IsDisposed, this);
            return device.BorrowStream(stream is CudaStream cuda ? cuda.StreamPtr : 0);
        }
    }
}
