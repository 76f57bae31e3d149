// Prints what a .NET program relies on, compiled or as source, one fact to a line. A method is one
// fact with all of its parameters, since even a new optional one breaks a compiled caller.
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

const BindingFlags Declared = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance
    | BindingFlags.Static | BindingFlags.DeclaredOnly;

foreach (Type type in typeof(CuPool.Device).Assembly.GetExportedTypes().OrderBy(each => each.FullName, StringComparer.Ordinal))
{
    if (type.IsDefined(typeof(UnsafeValueTypeAttribute)))
        continue;
    string path = $"{type.Namespace}.{Name(type)}";
    Console.WriteLine($"{path}: {KindOf(type)}{Constraints(type.GetGenericArguments())}");
    // What a base class implements may differ from one runtime to the next.
    IEnumerable<Type> interfaces = type.GetInterfaces().Except(type.BaseType?.GetInterfaces() ?? []);
    foreach (string parent in interfaces.Where(each => each.IsVisible).Concat(Bases(type)).Select(Name).Order(StringComparer.Ordinal))
        Console.WriteLine($"{path}: is a {parent}");
    foreach (string member in type.GetMembers(Declared).Select(Describe).OfType<string>().Order(StringComparer.Ordinal))
        Console.WriteLine($"{path}.{member}");
}

static IEnumerable<Type> Bases(Type type)
{
    for (Type? parent = type.BaseType; parent is not null && parent != typeof(object) && !type.IsValueType; parent = parent.BaseType)
        yield return parent;
}

static string KindOf(Type type)
{
    string kind = type switch
    {
        { IsEnum: true } => $"enum of {Name(Enum.GetUnderlyingType(type))}",
        { IsByRefLike: true } => "ref struct",
        { IsValueType: true } => "struct",
        { IsInterface: true } => "interface",
        { IsAbstract: true, IsSealed: true } => "static class",
        { IsAbstract: true } => "abstract class",
        { IsSealed: true } => "sealed class",
        _ => "class",
    };
    // A caller must supply each of these, so a new one is a change to the type.
    string[] duties = [.. type.GetMembers(Declared)
        .Where(each => each.IsDefined(typeof(RequiredMemberAttribute)) || each is MethodInfo { IsAbstract: true })
        .Select(each => each.Name).Order(StringComparer.Ordinal)];
    return duties.Length == 0 ? kind : $"{kind} that needs {string.Join(", ", duties)}";
}

// Properties and events are here as their accessors.
static string? Describe(MemberInfo member) => member switch
{
    FieldInfo { IsPublic: false, IsFamily: false, IsFamilyOrAssembly: false } or FieldInfo { IsSpecialName: true } => null,
    FieldInfo field when field.Name.Contains("_VERSION_") => $"{field.Name}: {Name(field.FieldType)}",
    FieldInfo { IsLiteral: true } field => $"{field.Name}: {Name(field.FieldType)} = {field.GetRawConstantValue()}",
    FieldInfo field => $"{field.Name}: {(field.IsStatic ? "static " : "")}{(field.IsInitOnly ? "readonly " : "")}{Layout(field)}",
    MethodBase { IsPublic: false, IsFamily: false, IsFamilyOrAssembly: false } => null,
    ConstructorInfo made => $"new({Parameters(made)}){(made.IsPublic ? "" : ": protected")}",
    MethodInfo method => $"{method.Name}{Arguments(method.GetGenericArguments())}({Parameters(method)}): "
        + $"{Modifiers(method)}{Name(method.ReturnType)}{ItemNames(method.ReturnParameter)}{Constraints(method.GetGenericArguments())}",
    _ => null,
};

static string Layout(FieldInfo field) =>
    (field.GetCustomAttribute<FixedBufferAttribute>() is { } array ? $"{Name(array.ElementType)}[{array.Length}]" : Name(field.FieldType))
    + (field is { IsStatic: false, DeclaringType: { IsValueType: true } owner } ? $" at {Marshal.OffsetOf(owner, field.Name)}" : "");

static string Modifiers(MethodInfo method) =>
    (method.IsPublic ? "" : "protected ") + (method.IsStatic ? "static " : "")
    + (method is { IsVirtual: true, IsFinal: false, DeclaringType.IsSealed: false } ? "virtual " : "")
    + (method.IsDefined(typeof(ExtensionAttribute)) ? "extension " : "")
    + (method.ReturnParameter.GetRequiredCustomModifiers().Contains(typeof(IsExternalInit)) ? "init " : "");

static string Parameters(MethodBase method) => string.Join(", ", method.GetParameters().Select(each =>
    (each.IsOut ? "out " : each.IsIn ? "in " : each.IsDefined(typeof(ParamArrayAttribute)) ? "params " : "")
    + $"{Name(each.ParameterType)}{Nullability(each)} {each.Name}"
    + (each.HasDefaultValue ? $" = {each.RawDefaultValue ?? "default"}" : "")));

static string Nullability(ParameterInfo parameter) =>
    parameter.ParameterType is { IsValueType: false, IsGenericParameter: false, IsByRef: false }
    && new NullabilityInfoContext().Create(parameter).WriteState == NullabilityState.Nullable ? "?" : "";

static string ItemNames(ParameterInfo result) =>
    result.GetCustomAttribute<TupleElementNamesAttribute>() is { } tuple ? $" named {string.Join(", ", tuple.TransformNames)}" : "";

static string Arguments(Type[] types) => types.Length == 0 ? "" : $"<{string.Join(", ", types.Select(Name))}>";

static string Constraints(Type[] types) => string.Concat(types.Select(each => $" where {each.Name}: "
    + (each.CustomAttributes.Any(attribute => attribute.AttributeType.Name == "IsUnmanagedAttribute") ? "unmanaged" : $"{each.GenericParameterAttributes}")
    + string.Concat(each.GetGenericParameterConstraints().Where(bound => bound != typeof(ValueType)).Select(bound => $", {Name(bound)}"))));

static string Name(Type type) => type switch
{
    { IsPointer: true } => $"{Name(type.GetElementType()!)}*",
    { IsByRef: true } => $"{Name(type.GetElementType()!)}&",
    { IsArray: true } => $"{Name(type.GetElementType()!)}[{new string(',', type.GetArrayRank() - 1)}]",
    { IsFunctionPointer: true } => $"delegate*{Arguments([.. type.GetFunctionPointerParameterTypes(), type.GetFunctionPointerReturnType()])}",
    { IsGenericParameter: true } => type.Name,
    _ => (type.IsNested ? $"{Name(type.DeclaringType!)}." : "") + type.Name.Split('`')[0] + Arguments(type.GetGenericArguments()),
};
