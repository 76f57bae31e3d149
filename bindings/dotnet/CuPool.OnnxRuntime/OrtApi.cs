using System.Runtime.CompilerServices;
using Microsoft.ML.OnnxRuntime;
using Microsoft.ML.OnnxRuntime.Tensors;

namespace CuPool.OnnxRuntime;

/// <summary>An allocator as ONNX Runtime's C API has it, followed by fields of our own.</summary>
[StructLayout(LayoutKind.Explicit)]
internal unsafe struct NativeAllocator
{
    // OrtAllocator has grown over time. ONNX Runtime reads only the fields of the version that the struct declares, and
    // version 17 has the first four.
    public const uint OldestVersion = 17;

    [FieldOffset(0x00)] public uint Version;
    [FieldOffset(0x08)] public delegate* unmanaged<NativeAllocator*, nuint, ulong> Allocate;
    [FieldOffset(0x10)] public delegate* unmanaged<NativeAllocator*, ulong, void> Free;
    [FieldOffset(0x18)] public delegate* unmanaged<NativeAllocator*, nint> GetInfo;

    // The machine code in Thunk has the offsets of Allocate, TryAllocate and Thrower built in.
    [FieldOffset(0x40)] public delegate* unmanaged<NativeAllocator*, nuint, ulong> TryAllocate;
    [FieldOffset(0x48)] public NativeAllocator* Thrower;
    [FieldOffset(0x50)] public nint Info;
    [FieldOffset(0x58)] public ulong State; // a SharedAllocator's GCHandle, or for a deleter the buffer's handle

    /// <summary>Allocates one from <see cref="NativeMemory"/>, with only its version and its memory's description set.</summary>
    public static NativeAllocator* Create(OrtMemoryInfo info)
    {
        var made = (NativeAllocator*)NativeMemory.AllocZeroed((nuint)sizeof(NativeAllocator));
        made->Version = OldestVersion;
        made->GetInfo = &InfoOf;
        made->Info = info.DangerousGetHandle();
        return made;
    }

    [UnmanagedCallersOnly]
    private static nint InfoOf(NativeAllocator* self) => self->Info;
}

/// <summary>The few functions of ONNX Runtime's C API that its C# package does not expose.</summary>
internal static unsafe class OrtApi
{
    private const uint Version = 22;

    // Their places in the API's table of functions, which only grows.
    private enum Function
    {
        GetErrorMessage = 2,
        GetAllocatorWithDefaultOptions = 78,
        ReleaseStatus = 93,
        RegisterAllocator = 176,
        CreateTensorWithDataAndDeleterAsOrtValue = 292,
    }

    public static NativeAllocator* DefaultAllocator
    {
        get
        {
            NativeAllocator* allocator;
            Check(((delegate* unmanaged<NativeAllocator**, nint>)Find(Function.GetAllocatorWithDefaultOptions))(&allocator));
            return allocator;
        }
    }

    public static void RegisterAllocator(OrtEnv environment, NativeAllocator* allocator) =>
        Check(((delegate* unmanaged<nint, NativeAllocator*, nint>)Find(Function.RegisterAllocator))(environment.DangerousGetHandle(), allocator));

    /// <summary>A tensor that calls the deleter's Free once nothing in ONNX Runtime refers to it.</summary>
    public static OrtValue CreateTensor(NativeAllocator* deleter, DevicePointer data, long bytes, ReadOnlySpan<long> shape, TensorElementType type)
    {
        var create = (delegate* unmanaged<NativeAllocator*, ulong, nuint, long*, nuint, int, nint*, nint>)
            Find(Function.CreateTensorWithDataAndDeleterAsOrtValue);
        nint value;
        fixed (long* sizes = shape)
            Check(create(deleter, data.Address, (nuint)bytes, sizes, (nuint)shape.Length, (int)type, &value));
        return Adopt(value, OnnxValueType.ONNX_TYPE_TENSOR);
    }

    // No public member of OrtValue takes a native one.
    [UnsafeAccessor(UnsafeAccessorKind.Constructor)]
    private static extern OrtValue Adopt(nint handle, OnnxValueType type);

    private static void* Find(Function function)
    {
        void** table = OrtGetApiBase()[0](Version);
        return table is not null ? table[(int)function]
            : throw new NotSupportedException("ONNX Runtime's native library is older than 1.22; update its package.");
    }

    private static void Check(nint status)
    {
        if (status == 0)
            return;
        string message = TextAt(((delegate* unmanaged<nint, byte*>)Find(Function.GetErrorMessage))(status));
        ((delegate* unmanaged<nint, void>)Find(Function.ReleaseStatus))(status);
        throw new InvalidOperationException($"ONNX Runtime refused: {message}");
    }

    [DllImport("onnxruntime")]
    private static extern delegate* unmanaged<uint, void**>* OrtGetApiBase();
}
