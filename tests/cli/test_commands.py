"""The `ort` command."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import ml_dtypes
import numpy as np
import onnx
import pytest

import ort_core
from ort_core.cli.arguments import SessionRecipe
from ort_core.cli.main import COMMANDS
from ort_core.loading.files import FOLDER_KEY
from ort_core.provider import hookimpl
from tests.models import assert_same, model, node, oracle, random
from tests.toy_provider import TOY, relu, toy_provider

X, BIAS, W = random(2, 4), random(4), random(4, 4)
CPU = "CPUExecutionProvider"
MODEL = model(
    [
        node("Add", "x bias", "sum"),
        node("Relu", "sum", "positive"),
        node("MatMul", "positive w", "product"),
        node("MatMul", "product w", "square"),
        node("Neg", "square", "file"),
    ],
    {"x": (np.float32, ["batch", 4]), "bias": BIAS},
    "file",
    {"w": W},
)
(EXPECTED,) = oracle(MODEL, {"x": X, "bias": BIAS})


@pytest.fixture(autouse=True)
def files(ort):
    Path("model.onnx").write_bytes(MODEL)
    np.save("x.npy", X)
    np.save("bias.npy", BIAS)
    np.savez("both.npz", x=X, bias=BIAS)
    np.savez("unnamed.npz", X, BIAS)
    np.save("double.npy", X.astype(float))
    np.save("objects.npy", np.array([{}]))


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "ort_core", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in COMMANDS)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert imported.isdisjoint({"numpy", "onnx", "rich", "pluggy"})


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_json(ort, command):
    text = ort(f"{command} --help")
    assert "Usage:" in text
    assert "--json" in text or command in ("chat", "exec")


def test_providers_says_why_one_cannot_start(ort):
    def ort_devices():
        raise OSError("libtoy.so is missing")

    plugin = ModuleType("plugin")
    plugin.ort_devices = hookimpl(ort_devices)
    ort_core.register_provider(TOY, plugin)
    try:
        toy, cpu = ort("providers toy cpu --json", status=4)["providers"]
        assert "libtoy.so is missing" in ort("providers")
    finally:
        ort_core.unregister_provider(TOY)
    assert (toy["state"], toy["problem"]) == ("cannot start", "libtoy.so is missing")
    assert (cpu["state"], cpu["package"]) == ("available", f"ort-core {ort_core.__version__}")


@pytest.mark.parametrize(
    "inputs",
    [
        "-i both.npz",
        "-i unnamed.npz",
        "-i x.npy -i bias.npy",
        "-i x=both.npz -i bias=bias.npy",
        f"-i x.npy -i bias={str(BIAS.tolist()).replace(' ', '')}",
    ],
)
def test_run_reads_and_writes_arrays(ort, inputs):
    assert "[2, 4]" in ort(f"run model.onnx {inputs} -o out.npz")
    assert_same(np.load("out.npz")["file"], EXPECTED)
    (output,) = ort(f"run model.onnx {inputs} --json")["outputs"]
    assert_same(np.float32(output["values"]), EXPECTED)


@pytest.mark.parametrize(("more", "rows"), [("", 1), ("--dim batch=5", 5), ("--shape x=3x4", 3)])
def test_run_generates_seeded_inputs(ort, more, rows):
    first, again, other = (ort(f"run model.onnx --json {more} --seed {s}") for s in (1, 1, 2))
    assert (first["generated"], first["outputs"][0]["shape"]) == (["x", "bias"], [rows, 4])
    assert first["outputs"] == again["outputs"] != other["outputs"]


def test_run_saves_sequences_strings_and_narrow_floats(ort):
    nodes = [
        node("SequenceConstruct", "x x", "pair"),
        node("Identity", "s", "text"),
        node("Cast", "x", "half", to=onnx.TensorProto.BFLOAT16),
    ]
    Path("m.onnx").write_bytes(model(nodes, {"x": X, "s": (object, [1])}, "pair text half"))
    ort("run m.onnx -i x.npy -o out.npz", "-i", 's=["a b"]')
    saved = np.load("out.npz")
    assert_same([saved["pair/1"], saved["half"]], [X, X], rtol=1e-2)
    assert saved["text"].tolist() == ["a b"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run absent.onnx", 3, "absent.onnx"),
        ("run absent.onnx --dim batch=1", 3, "absent.onnx"),
        ("run x.npy", 3, "x.npy"),
        ("run model.onnx -i absent.npy", 2, "'absent.npy' does not exist"),
        ("run model.onnx -i x=absent.npy", 2, "neither a file nor a JSON value"),
        ("run model.onnx -i x=objects.npy", 2, "plain arrays"),
        ("run model.onnx -i x=model.onnx", 2, "not a .npy or .npz"),
        ("run model.onnx -i y=x.npy", 2, "no input 'y'"),
        ("run model.onnx -i x=double.npy", 2, "tensor(double)"),
        ("run model.onnx --dim size=2", 2, "no input has a free dimension 'size'"),
        ("run model.onnx --shape x=2,5", 2, "These inputs were generated: x [2, 5]"),
        ("run model.onnx --option codegen=2", 2, "codegen"),
        ("run model.onnx -p cpuu", 2, "Did you mean"),
        ("run model.onnx -o absent/out.npz", 5, "absent"),
    ],
)
def test_mistakes_get_a_message_and_an_exit_code(ort, line, status, message):
    assert message in ort(line, status=status)
    assert message in ort(f"{line} --json", status=status)["message"]


def test_options_reach_their_providers(ort):
    with toy_provider({}, seen := []):
        ort("run model.onnx -p toy --option a=1=2 --option cpu:codegen=0 --config k=v --threads 3")
    assert (seen[0].options, seen[0].config["k"], seen[0].threads) == ({"a": "1=2"}, "v", 3)


def test_explain_groups_refusals_by_reason(ort):
    with toy_provider({"Relu": relu, "Neg": lambda x: -x}):
        data, text = (ort(f"explain model.onnx -p toy {flag}") for flag in ("--json", "--nodes"))
    partitions = {tuple(part["nodes"]): part["provider"] for part in data["partitions"]}
    assert partitions == {
        ("sum",): CPU,
        ("positive",): TOY,
        ("product", "square"): CPU,
        ("file",): TOY,
    }
    reason = "no builder for MatMul"
    assert data["refusals"][0] == {
        "provider": TOY,
        "reason": reason,
        "nodes": ["product", "square"],
    }
    assert f"{TOY} 2 {reason} product" in " ".join(text.split())


def test_names_cannot_steer_the_terminal(ort):
    name = "\x1b[2J[/bold][red]:smile:"
    Path("m.onnx").write_bytes(model([node("Neg", "x", [name])], {"x": X}, [name]))
    for line in "run m.onnx", "explain m.onnx --nodes":
        assert r"\x1b[2J[/bold][red]:smile:" in ort(line)


@pytest.mark.parametrize("external", [False, True])
def test_compare_finds_the_first_node_that_differs(ort, external):
    proto = onnx.ModelProto.FromString(MODEL)
    onnx.save(proto, "m.onnx", save_as_external_data=external, size_threshold=0)
    with toy_provider({"Relu": relu, "MatMul": lambda a, b: 1.01 * a @ b}):
        data = ort("compare m.onnx -p toy -i both.npz --json", status=1)
        assert "first part at node 'product' (MatMul)" in ort("compare m.onnx -p toy", status=1)
        assert "agree within 0.05" in ort("compare m.onnx -p toy --tolerance 0.05")
    errors = {value["value"]: round(value["error"], 4) for value in data["values"]}
    assert errors == {"sum": 0, "positive": 0, "product": 0.01, "square": 0.0201, "file": 0.0201}
    assert (data["first_difference"]["node"], data["first_difference"]["provider"]) == (
        "product",
        TOY,
    )


def test_compare_never_passes_over_a_nan(ort):
    with toy_provider({"Neg": lambda x: x * np.float32("nan")}):
        assert ort("compare model.onnx -p toy --json", status=1)["outputs"][0]["error"] == "inf"


def test_bench_times_both_runtimes_and_the_steps(ort):
    data = ort("bench model.onnx --seconds 0.02 --json")
    assert [result["runtime"] for result in data["runtimes"]] == ["ort-core", "onnxruntime"]
    for result in data["runtimes"]:
        assert 0 < result["least"] <= result["median"] <= result["ninetieth"]
        assert result["peak_bytes"] > 1e7
    times = [step["seconds"] for step in data["steps"]]
    assert times and times == sorted(times, reverse=True)


def test_bench_goes_on_when_the_peer_cannot_load_the_model(ort):
    inputs = {"x": (ml_dtypes.bfloat16, [2])}
    Path("m.onnx").write_bytes(model([node("Floor", "x", "y")], inputs, "y"))
    assert "onnxruntime cannot run it" in ort("bench m.onnx --seconds 0")


@pytest.mark.parametrize(("flag", "file_count"), [("", 2), ("--embed", 1)])
def test_compile_writes_a_context_model_and_never_overwrites_unasked(ort, flag, file_count):
    assert len(ort(f"compile model.onnx {flag} --json")["files"]) == file_count
    assert "--force" in ort(f"compile model.onnx {flag}", status=2)
    assert "model_ctx.onnx" in ort(f"compile model.onnx {flag} --force")
    Path("model.onnx").unlink()
    copy = pickle.loads(pickle.dumps(ort_core.InferenceSession("model_ctx.onnx")))
    assert_same(copy.run(None, {"x": X, "bias": BIAS}), [EXPECTED])


def test_compile_lists_only_what_it_wrote(ort, monkeypatch):
    def load_while_another_program_logs(*arguments):
        Path("model_ctx_other.bin").write_text("x")
        return load(*arguments)

    load = SessionRecipe.load
    monkeypatch.setattr(SessionRecipe, "load", load_while_another_program_logs)
    for flags, names in ("", ["model_ctx_cpu.bin"]), ("--force --embed", []):
        files = ort(f"compile model.onnx {flags} --json")["files"]
        assert [file["path"] for file in files] == ["model_ctx.onnx", *names]


def test_every_command_prints_what_lies_outside_the_code_page(tmp_path):
    folder = "\u6a21\u578b"
    Path(folder).mkdir()
    Path(folder, "m.onnx").write_bytes(model([node("Neg", "x", [folder])], {"x": X}, [folder]))
    lines = ["run {0}/m.onnx -o {0}/y.npz", "explain {0}/m.onnx --html {0}/m.html --no-times"]
    lines += [
        "compile {0}/m.onnx",
        "compare {0}/m.onnx --option codegen=0",
        "cache",
        "new-provider a --folder {0}",
    ]
    script = (
        "import sys; from ort_core.cli.main import main\n"
        "for line in sys.argv[1:]: main(line.split(), standalone_mode=False); print('==')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *(line.format(folder) for line in lines)],
        env=os.environ
        | {"PYTHONIOENCODING": "cp1252", "ORT_CORE_CACHE_DIR": str(tmp_path / folder)},
        capture_output=True,
        check=True,
    )
    assert [rb"\u6a21\u578b" in text for text in done.stdout.split(b"==")[:-1]] == [True] * 6


def test_compile_refuses_a_provider_that_has_no_contexts(ort):
    with toy_provider({"Relu": relu}):
        assert "ort_save_context" in ort("compile model.onnx -p toy", status=2)


def test_compile_shares_the_weights_of_several_models(ort):
    weights, feeds = random(4, 20_000), {"x": X}
    sources = {
        op: model([node("MatMul", "x w", "h"), node(op, "h", "y")], feeds, "y", {"w": weights})
        for op in ("Relu", "Neg")
    }
    for op, source in sources.items():
        Path(f"{op}.onnx").write_bytes(source)
    files = ort("compile Relu.onnx Neg.onnx -o out --json")["files"]
    assert weights.nbytes < sum(file["bytes"] for file in files) < 1.1 * weights.nbytes
    for op, source in sources.items():
        outputs = ort_core.InferenceSession(f"out/{op}_ctx.onnx").run(None, feeds)
        assert_same(outputs, oracle(source, feeds))


def test_cache_is_shown_and_cleared(ort, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_CORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ORT_CORE_CACHE", raising=False)
    monkeypatch.setattr("ort_core.cache.start_up.WORTH_CACHING", 0)
    ort("run model.onnx")
    (entry,) = ort("cache --json")["entries"]
    assert "model.onnx" in ort("cache")
    assert ort("cache clear --json")["freed"] >= entry["size"] > 0
    assert ort("cache --json")["entries"] == []


def test_new_provider_spells_its_names_and_overwrites_nothing(ort):
    made = ort("new-provider My-NPU --json")
    assert (made["folder"], made["package"]) == ("ort-my-npu-plugin", "ort_my_npu")
    assert (made["provider"], made["name"]) == ("MyNPUExecutionProvider", "mynpu")
    assert Path("ort-my-npu-plugin/ort_my_npu/py.typed").exists()
    assert "exists already" in ort("new-provider my_npu", status=2)
    for name in "../up", "9lives", 'a"b', "core":
        assert repr(name) in ort("new-provider", name, status=2)


def test_what_a_native_library_prints_stays_out_of_the_json():
    script = (
        "import atexit, os; atexit.register(os.write, 1, b'banner');"
        "from ort_core.cli.main import main; main(['run', 'model.onnx', '--json'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert json.loads(done.stdout)["outputs"]
    assert b"banner" in done.stderr


@pytest.mark.parametrize("command", ["compare --option codegen=0", "explain --html page.html"])
def test_a_command_takes_weights_from_the_named_folder(ort, command):
    Path("weights").mkdir()
    keywords = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx.load_from_string(MODEL), "model.onnx", **keywords)
    Path("w.bin").rename("weights/w.bin")
    ort(command, "model.onnx", "--config", f"{FOLDER_KEY}=weights")
