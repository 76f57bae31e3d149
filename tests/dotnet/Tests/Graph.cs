namespace CuPool.Tests;

/// <summary>A CUDA graph that is captured from the rig's stream A, and launched there.</summary>
public sealed unsafe class Graph : IDisposable
{
    private readonly Rig rig;
    private readonly nint executable;

    public Graph(Rig rig, Action work)
    {
        this.rig = rig;
        nint graph, instance;
        nuint nodes = 0;
        Cuda.CurrentContext = rig.Device.Native;
        Cuda.Check(((delegate* unmanaged<nint, int, int>)Cuda.Find("cuStreamBeginCapture", 10010))(rig.A.Native, 0));
        try
        {
            work();
        }
        finally
        {
            Cuda.Check(((delegate* unmanaged<nint, nint*, int>)Cuda.Find("cuStreamEndCapture", 10000))(rig.A.Native, &graph));
        }
        Cuda.Check(((delegate* unmanaged<nint, nint, nuint*, int>)Cuda.Find("cuGraphGetNodes", 10000))(graph, 0, &nodes));
        Cuda.Check(((delegate* unmanaged<nint*, nint, ulong, int>)Cuda.Find("cuGraphInstantiateWithFlags", 11040))(&instance, graph, 0));
        Cuda.Check(((delegate* unmanaged<nint, int>)Cuda.Find("cuGraphDestroy", 10000))(graph));
        Cuda.CurrentContext = 0;
        (executable, Nodes) = (instance, (int)nodes);
    }

    public int Nodes { get; }

    public void Launch()
    {
        Cuda.CurrentContext = rig.Device.Native;
        Cuda.Check(((delegate* unmanaged<nint, nint, int>)Cuda.Find("cuGraphLaunch", 10000))(executable, rig.A.Native));
        Cuda.CurrentContext = 0;
    }

    public void Dispose()
    {
        rig.A.Synchronize();
        Cuda.Check(((delegate* unmanaged<nint, int>)Cuda.Find("cuGraphExecDestroy", 10000))(executable));
    }
}
