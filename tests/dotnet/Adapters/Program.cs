using System.Reflection;
using CuPool.Tests;

// With "case NAME" this runs one of TorchCases, with "model FILE" it writes the manual's model, and otherwise it runs the tests.
switch (args)
{
    case ["case", string name]:
        typeof(TorchCases).GetMethod(name)!.Invoke(null, BindingFlags.DoNotWrapExceptions, null, null, null);
        return 0;
    case ["model", string path]:
        File.WriteAllBytes(path, OnnxModel.OfLayers([2, 2], (_, row, column) => row == column ? 2 : 0));
        return 0;
    default:
        return await Xunit.Runner.InProc.SystemConsole.ConsoleRunner.Run(args);
}
