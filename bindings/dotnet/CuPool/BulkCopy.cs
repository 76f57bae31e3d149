using System.Numerics;

namespace CuPool;

/// <summary>Copies between an array and the pinned block that stands in for it.</summary>
internal static unsafe class BulkCopy
{
    // A smaller copy stays in the processor's cache.
    private const int MinUncached = 2 << 20;
    private const int Line = 64, Page = 4096, Group = 4 * Page;

    /// <summary>
    /// A server's large copies are bound by the memory's bandwidth, and an ordinary store first reads the cache line
    /// that it is about to overwrite. So a large copy uses non-temporal stores, which do not.
    /// </summary>
    public static void Run(void* source, void* destination, long bytes)
    {
        byte* from = (byte*)source, to = (byte*)destination;
        long done = 0;
        if (bytes >= MinUncached)
        {
            done = -(long)to & (Line - 1);
            Buffer.MemoryCopy(from, to, done, done);
            // The processor prefetches only within a page, so this reads from several pages in turn.
            for (; bytes - done >= Group; done += Group)
                for (long line = done; line < done + Page; line += Line)
                    for (long at = line; at < line + Group; at += Page)
                        for (int i = 0; i < Line; i += Vector<byte>.Count)
                            Vector.Load(from + at + i).StoreAlignedNonTemporal(to + at + i);
            Interlocked.MemoryBarrier();
        }
        Buffer.MemoryCopy(from + done, to + done, bytes - done, bytes - done);
    }
}
