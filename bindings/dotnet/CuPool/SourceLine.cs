using System.Diagnostics;
using System.Diagnostics.CodeAnalysis;
using System.Text;

namespace CuPool;

/// <summary>Finds the line that called into the package, which takes a walk of the stack.</summary>
internal static class SourceLine
{
    private const int MostBytes = 127;

    private static readonly string? Setting = Environment.GetEnvironmentVariable("CUPOOL_SOURCE_LINES");

    /// <summary>Whether allocations note their line. It is true for a bad setting too, so that <see cref="OfCaller"/> reports it.</summary>
    public static bool IsWanted { get; private set; } = Setting is not (null or "" or "0");

    private static bool isChecking;

    /// <summary>Turns lines on for the process. A checked pool's reports name the lines that allocated and freed a block.</summary>
    public static void Want() => IsWanted = isChecking = true;

    /// <summary>Call this just before a free or a scope's allocation, to give the library the caller's line. It never throws.</summary>
    public static void NoteCaller()
    {
        if (isChecking)
            Note(Find());
    }

    public static unsafe void Note(string? line)
    {
        if (!isChecking)
            return;
        fixed (byte* text = NameBytes(line))
            cupool_note_source(text);
    }

    public static string? OfCaller() =>
        Setting is not (null or "" or "0" or "1")
            ? throw new InvalidOperationException($"CUPOOL_SOURCE_LINES is \"{Setting}\"; set it to 1 or 0, or unset it.")
            : IsWanted ? Find() : null;

    /// <summary>The caller's "file:line", or without debugging symbols its method. If that is too long, its start is cut off.</summary>
    [UnconditionalSuppressMessage("Trimming", "IL2026", Justification = "A frame whose method was trimmed is skipped.")]
    private static string? Find()
    {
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
