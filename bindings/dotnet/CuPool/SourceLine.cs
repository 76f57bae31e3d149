using System.Diagnostics;
using System.Diagnostics.CodeAnalysis;
using System.Text;

namespace CuPool;

/// <summary>Finds the line that called into the package, which takes a walk of the stack.</summary>
internal static class SourceLine
{
    private const int MostBytes = 127;

    private static readonly string? Setting = Environment.GetEnvironmentVariable("CUPOOL_SOURCE_LINES");

    /// <summary>Also for a bad setting, so that an allocation reports it.</summary>
    public static readonly bool IsWanted = Setting is not (null or "" or "0");

    /// <summary>Without debugging symbols it is the method. A long one keeps its end.</summary>
    [UnconditionalSuppressMessage("Trimming", "IL2026", Justification = "A frame whose method was trimmed is skipped.")]
    public static string? OfCaller()
    {
        if (!IsWanted)
            return null;
        if (Setting != "1")
            throw new InvalidOperationException($"CUPOOL_SOURCE_LINES is \"{Setting}\"; set it to 1 or 0, or unset it.");
        foreach (StackFrame frame in new StackTrace(fNeedFileInfo: true).GetFrames())
        {
            if (frame.GetMethod() is not { } method || method.Module == typeof(SourceLine).Module)
                continue;
            string line = frame.GetFileName() is { } file ? $"{file}:{frame.GetFileLineNumber()}" : $"{method.DeclaringType}.{method.Name}";
            byte[] bytes = Encoding.UTF8.GetBytes(line);
            return Encoding.UTF8.GetString(bytes.AsSpan(Math.Max(0, bytes.Length - MostBytes))).TrimStart('\uFFFD');
        }
        return null;
    }
}
