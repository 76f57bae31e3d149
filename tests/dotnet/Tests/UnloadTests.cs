using static CuPool.Tests.Rig;

namespace CuPool.Tests;

/// <summary>Each of these runs the Child program's <c>Plugin</c> in a collectible load context, in a new process.</summary>
public class UnloadTests
{
    [Theory]
    [InlineData("disposes", "own"), InlineData("forgets", "own"), InlineData("keeps", "own"), InlineData("keeps", "shared")]
    public void A_plugin_unloads_and_the_host_goes_on(string whatItDoesWithItsObjects, string copyOfCuPool)
    {
        using var rig = new Rig();
        RunChild("unload", whatItDoesWithItsObjects, copyOfCuPool);
    }

    [Fact]
    public void Exit_fails_the_unfinished_tasks_of_a_plugin_that_is_still_loaded()
    {
        using var rig = new Rig();
        RunChild("exit-with-plugin");
    }
}
