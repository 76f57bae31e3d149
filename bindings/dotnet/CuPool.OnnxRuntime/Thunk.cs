using System.ComponentModel;

namespace CuPool.OnnxRuntime;

/// <summary>A few instructions that turn a failed allocation into an exception in ONNX Runtime.</summary>
/// <remarks>
/// ONNX Runtime expects an allocator that has no room to throw a C++ exception. It does not check for null, so a
/// kernel would write through that and end the process. C# can neither throw such an exception nor let one pass. So
/// ONNX Runtime calls this code, which calls <see cref="NativeAllocator.TryAllocate"/>. If that gives null, it jumps
/// to <see cref="NativeAllocator.Thrower"/>, ONNX Runtime's own allocator, and asks for 2^62 bytes, which makes that
/// throw. A jump leaves no frame of ours on the stack, so the exception unwinds as if ONNX Runtime had made the call.
/// </remarks>
internal static unsafe class Thunk
{
    private static ReadOnlySpan<byte> X64 =>
    [
        0x57,                                     // push rdi
        0xff, 0x57, 0x40,                         // call [rdi + TryAllocate]
        0x5f,                                     // pop rdi
        0x48, 0x85, 0xc0,                         // test rax, rax
        0x74, 0x01,                               // jz past the next
        0xc3,                                     // ret
        0x48, 0x8b, 0x7f, 0x48,                   // mov rdi, [rdi + Thrower]
        0x48, 0xbe, 0, 0, 0, 0, 0, 0, 0, 0x40,    // mov rsi, 1 << 62
        0xff, 0x67, 0x08,                         // jmp [rdi + Allocate]
    ];

    private static ReadOnlySpan<byte> WindowsX64 =>
    [
        0x51,                                     // push rcx
        0x48, 0x83, 0xec, 0x20,                   // sub rsp, 32
        0xff, 0x51, 0x40,                         // call [rcx + TryAllocate]
        0x48, 0x83, 0xc4, 0x20,                   // add rsp, 32
        0x59,                                     // pop rcx
        0x48, 0x85, 0xc0,                         // test rax, rax
        0x74, 0x01,                               // jz past the next
        0xc3,                                     // ret
        0x48, 0x8b, 0x49, 0x48,                   // mov rcx, [rcx + Thrower]
        0x48, 0xba, 0, 0, 0, 0, 0, 0, 0, 0x40,    // mov rdx, 1 << 62
        0xff, 0x61, 0x08,                         // jmp [rcx + Allocate]
    ];

    private static ReadOnlySpan<uint> Arm64 =>
    [
        0xa9bf7be0,                               // stp x0, x30, [sp, -16]!
        0xf9402008,                               // ldr x8, [x0, TryAllocate]
        0xd63f0100,                               // blr x8
        0xa8c17be9,                               // ldp x9, x30, [sp], 16
        0xb4000040,                               // cbz x0, past the next
        0xd65f03c0,                               // ret
        0xf9402520,                               // ldr x0, [x9, Thrower]
        0xd2e80001,                               // mov x1, 1 << 62
        0xf9400410,                               // ldr x16, [x0, Allocate]
        0xd61f0200,                               // br x16
    ];

    /// <summary>Puts the code in a page of its own, which stays for good.</summary>
    public static delegate* unmanaged<NativeAllocator*, nuint, ulong> Create()
    {
        const int ReadAndExecute = 5, WindowsReadAndExecute = 0x20;
        bool isWindows = OperatingSystem.IsWindows();
        ReadOnlySpan<byte> code = RuntimeInformation.ProcessArchitecture == Architecture.Arm64 ? MemoryMarshal.AsBytes(Arm64)
            : isWindows ? WindowsX64 : X64;
        var bytes = (nuint)Environment.SystemPageSize;
        void* page = NativeMemory.AlignedAlloc(bytes, bytes);
        code.CopyTo(new Span<byte>(page, code.Length));
        uint before;
        if (isWindows ? VirtualProtect(page, bytes, WindowsReadAndExecute, &before) == 0 : mprotect(page, bytes, ReadAndExecute) != 0)
            throw new Win32Exception($"The system would not make a page executable: {Marshal.GetLastPInvokeErrorMessage()}");
        return (delegate* unmanaged<NativeAllocator*, nuint, ulong>)page;
    }

    [DllImport("libc", SetLastError = true)]
    private static extern int mprotect(void* address, nuint bytes, int protection);

    [DllImport("kernel32", SetLastError = true)]
    private static extern int VirtualProtect(void* address, nuint bytes, uint protection, uint* before);
}
