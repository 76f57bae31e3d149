using System.Runtime.InteropServices;
using System.Text;

namespace CuPool.Tests;

/// <summary>Writes ONNX models, in protobuf's wire format. The numbers are those of the fields in onnx.proto.</summary>
internal static class OnnxModel
{
    private const int Float = 1;

    /// <summary>y is x times a matrix for each layer. Both have any number of rows.</summary>
    /// <param name="widths">Of x, and of each layer's result.</param>
    /// <param name="weight">Given the layer, the row and the column.</param>
    public static byte[] OfLayers(int[] widths, Func<int, int, int, float> weight)
    {
        List<byte> graph = [.. Text(2, "layers"), .. Port(11, "x", widths[0]), .. Port(12, "y", widths[^1])];
        for (int layer = 0; layer < widths.Length - 1; layer++)
        {
            (int rows, int columns) = (widths[layer], widths[layer + 1]);
            float[] values = [.. Enumerable.Range(0, rows * columns).Select(i => weight(layer, i / columns, i % columns))];
            string input = layer == 0 ? "x" : $"h{layer}", output = layer == widths.Length - 2 ? "y" : $"h{layer + 1}";
            graph.AddRange(Message(1, Text(1, input), Text(1, $"w{layer}"), Text(2, output), Text(4, "MatMul")));
            graph.AddRange(Message(5, Number(1, rows), Number(1, columns), Number(2, Float), Text(8, $"w{layer}"),
                Message(9, MemoryMarshal.AsBytes(values.AsSpan()).ToArray())));
        }
        return [.. Number(1, 8), .. Message(7, [.. graph]), .. Message(8, Number(2, 17))];
    }

    private static byte[] Port(int field, string name, int width) =>
        Message(field, Text(1, name), Message(2, Message(1, Number(1, Float), Message(2, Message(1, Text(2, "rows")), Message(1, Number(1, width))))));

    private static byte[] Number(int field, int value) => [.. Varint(field << 3), .. Varint(value)];

    private static byte[] Text(int field, string text) => Message(field, Encoding.UTF8.GetBytes(text));

    private static byte[] Message(int field, params byte[][] parts)
    {
        List<byte> bytes = [.. Varint(field << 3 | 2), .. Varint(parts.Sum(part => part.Length))];
        Array.ForEach(parts, bytes.AddRange);
        return [.. bytes];
    }

    private static byte[] Varint(int value) => value < 128 ? [(byte)value] : [(byte)(value | 128), .. Varint(value >> 7)];
}
