"""The project's commands. Each one first sets up the virtual environment that it needs.

demo                   rank a few sentences with a real model
test [PYTEST ARGS]     run the tests
lint                   run ruff and mypy
bench [NAME] [ARGS]    run benchmarks/NAME.py, by default the scoreboard
zoo list|fetch|check   manage the benchmarks' models
clients [JOB ...]      run real libraries on onnxruntime and on ort-core
language CHECK [ARGS]  time or check chat models: speed, cache, agreement or qnn
platforms [NAME ...]   check zoo models under wine and QEMU
fuzz                   run the randomised tests with 50 times the seeds
operators              rewrite docs/operators.md
python [ARGS]          run the Python that has the project and its plugins
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PLUGINS = [
    f"./plugins/{file.parent.name}"
    for file in sorted(ROOT.glob("plugins/*/pyproject.toml"))
    if (file.parent.name, sys.platform) != ("qnn", "darwin")  # Qualcomm has no macOS libraries
]


def editable(*projects: str) -> list[str]:
    return [word for project in projects for word in ("-e", project)]


DEMO = editable(".[demo]")
RE2 = "" if sysconfig.get_config_var("Py_GIL_DISABLED") else ",re2"  # it has no such wheel
DEVELOPMENT = editable(f".[demo,test,lint{RE2}]", *(f"{plugin}[test]" for plugin in PLUGINS))
PACKAGING = ["build", "twine"]
CLIENTS = [*editable("."), "-r", "benchmarks/clients.txt"]
OPENVINO = ["--no-deps", "--only-binary", ":all:", "openvino"]  # its dependencies add telemetry
EXPORTERS = ["torch==2.13.0", "transformers", "scikit-learn", "pillow", "skl2onnx", "onnx-ir"]
EXPORTERS += ["onnxruntime", "onnxruntime-genai", "huggingface_hub"]
LLAMA = ["gguf", "llama-cpp-python"]  # pip compiles it, which takes a C++ compiler and minutes


def run(*command: str | Path) -> None:
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


def environment(*installs: list[str], folder: str = ".venv") -> Path:
    """The Python of an environment in which each `pip install` has run since its last change."""
    home = ROOT / folder
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(home, with_pip=True)
    projects = [(ROOT / project / "pyproject.toml").read_text() for project in (".", *PLUGINS)]
    for arguments in installs:
        digest = hashlib.sha256(repr([arguments, projects]).encode()).hexdigest()
        if not (done := home / f"installed-{digest[:16]}").exists():
            print(f"Installing into {folder}: {' '.join(arguments)}", flush=True)
            try:
                run(python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *arguments)
            except SystemExit:
                if arguments is not OPENVINO:  # which has no wheel for some machines
                    raise
                print("Going on without OpenVINO", flush=True)
                continue
            done.touch()
    return python


def demo(*sentences: str) -> None:
    run(environment(DEMO), "examples/similarity.py", *sentences)


def test(*arguments: str) -> None:
    run(environment(DEVELOPMENT, OPENVINO), "-m", "pytest", "-q", "-n", "auto", *arguments)


def lint() -> None:
    python = environment(DEVELOPMENT)
    run(python, "-m", "ruff", "check")
    run(python, "-m", "ruff", "format", "--check")
    run(python, "-m", "mypy")


def bench(*arguments: str) -> None:
    if not arguments or not (ROOT / "benchmarks" / f"{arguments[0]}.py").is_file():
        arguments = ("scoreboard", *arguments)
    python = environment(DEVELOPMENT, OPENVINO, PACKAGING)
    run(python, "-m", f"benchmarks.{arguments[0]}", *arguments[1:])


def zoo(*arguments: str) -> None:
    is_export = arguments[:1] == ("fetch",)
    python = environment(EXPORTERS, folder=".venv-zoo") if is_export else environment(DEVELOPMENT)
    run(python, "-m", "benchmarks.zoo", *arguments)


def clients(*arguments: str) -> None:
    run(environment(CLIENTS, folder=".venv-clients"), "benchmarks/clients.py", *arguments)


def language(check: str = "speed", *arguments: str) -> None:
    installs = [EXPORTERS, editable(".[genai]", *PLUGINS), *[LLAMA] * (check == "speed")]
    module = "benchmarks.language" + ("" if check == "speed" else f"_{check}")
    run(environment(*installs, folder=".venv-zoo"), "-m", module, *arguments)


def platforms(*arguments: str) -> None:
    python("-m", "benchmarks.platforms", *arguments)


def fuzz() -> None:
    os.environ["ORT_CORE_FUZZ_ROUNDS"] = "50"
    sweeps = "plugins/qnn/tests/test_sweep.py", "plugins/dml/tests/sweep"
    test("tests/loading/test_mutations.py", "tests/rewrites", *sweeps)


def operators() -> None:
    python("-m", "tests.conformance.operator_table")


def python(*arguments: str) -> None:
    run(environment(DEVELOPMENT), *arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ort-core needs Python 3.11 or later")
    functions = demo, test, lint, bench, zoo, clients, language, platforms, fuzz, operators, python
    commands = {function.__name__: function for function in functions}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    commands[sys.argv[1]](*sys.argv[2:])
