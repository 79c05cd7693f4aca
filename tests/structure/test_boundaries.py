"""Who may import whom, read from the source."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PLUGINS = sorted(path for path in ROOT.glob("plugins/*/ort_*") if (path / "plugin.py").exists())
ORACLES = ("onnxruntime", "onnx.reference", "openvino", "torch", "onnxscript")
# These start the real onnxruntime on request: for its offline tools, and as a peer.
MAY_IMPORT_ONNXRUNTIME = ("ort_core/compat/drop_in/", "ort_core/cli/")

# A folder or module imports only those before it in its package's line.
ORDER = {
    "ort_core": """errors threads graph expressions loading shapes execution plugins passes loop_ir
        per_shape partitioning context provider cache compat session backend public capi
        genai quantize inspection testing freezing cli __main__ __init__""",
    "ort_cpu": """codegen array array_program runtime kernels arithmetic options passes lowering
        families backend compiler program context plugin __init__""",
    "ort_dml": """options adapters tensors operators schedule listing checks directml backend
        program lowering builders webgpu plugin webgpu_plugin __init__""",
    "ort_qnn": """performance_modes options network binding provider precision float_bounds overflow
        integer_bounds guards manifest lowering builders units program trimming compiling contexts
        quantization plugin freezing __init__""",
}


def imports(folder):
    """Each import under `folder`, even within a function, as its file and a dotted name."""
    for file in sorted(folder.rglob("*.py")):
        for statement in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                assert not getattr(statement, "level", 0), f"{file} has a relative import"
                prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
                for alias in statement.names:
                    yield file.relative_to(ROOT).as_posix(), prefix + alias.name


def within(name, *packages):
    return f"{name}.".startswith(tuple(f"{package}." for package in packages))


def test_the_core_imports_no_plugin():
    plugins = [plugin.name for plugin in PLUGINS]
    assert "ort_cpu" in plugins
    assert not [found for found in imports(ROOT / "ort_core") if within(found[1], *plugins)]


def test_the_core_holds_no_kernel():
    from ort_core.plugins import defaults

    assert not hasattr(defaults, "ort_op_builders")
    for file in (ROOT / "ort_core").rglob("*.py"):
        assert "= OpRegistry(" not in file.read_text("utf-8"), file
    assert not [found for found in imports(ROOT / "ort_core") if within(found[1], "llvmlite")]


@pytest.mark.parametrize(
    "plugin",
    [*PLUGINS, *sorted(path.parent for path in ROOT.glob("examples/*/pyproject.toml"))],
    ids=lambda p: p.name,
)
def test_a_plugin_imports_only_the_provider_api(plugin):
    for file, name in imports(plugin):
        if name.startswith("ort_") and not within(name, plugin.name):
            assert within(name, "ort_core.provider"), f"{file} imports {name}"
            module, _, item = name.rpartition(".")
            is_submodule = (ROOT / f"{name.replace('.', '/')}.py").exists()
            assert is_submodule or item in __import__(module, fromlist=["__all__"]).__all__, name


@pytest.mark.parametrize("package", [ROOT / "ort_core", *PLUGINS], ids=lambda path: path.name)
def test_the_product_imports_no_oracle_and_is_all_python(package):
    for file, name in imports(package):
        is_allowed = within(name, "onnxruntime") and file.startswith(MAY_IMPORT_ONNXRUNTIME)
        assert is_allowed or not within(name, *ORACLES), f"{file} imports {name}"
    native = (".c", ".cc", ".cpp", ".h", ".o", ".a", ".so", ".dll", ".dylib", ".pyd", ".bin")
    assert not [file for file in package.rglob("*") if file.suffix in native]


@pytest.mark.parametrize("package", ORDER)
def test_imports_within_a_package_point_one_way(package):
    folder = next(path for path in (ROOT / "ort_core", *PLUGINS) if path.name == package)
    order = ORDER[package].split()
    for file, name in imports(folder):
        if name.startswith(f"{package}.") and name != "ort_core.__version__":
            source = (ROOT / file).relative_to(folder).parts[0].removesuffix(".py")
            assert order.index(name.split(".")[1]) <= order.index(source), f"{file}: {name}"


def test_importing_the_core_and_the_cpu_provider_imports_nothing_slow():
    script = "import sys, ort_core.public, ort_core.provider, ort_cpu.plugin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"onnx", "ml_dtypes", "numexpr", "click", "rich", "onnxruntime"} & set(modules)
