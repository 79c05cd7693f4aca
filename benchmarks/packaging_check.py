"""Build the three distributions, and use them in a clean environment as a new user would.

    python dev.py bench packaging_check

Each wheel is built from its sdist. The check needs a package index, for the dependencies.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

from tests.docs.examples import follow

ROOT = Path(__file__).parents[1]
PROJECTS = {".": ["ort_core", "ort_cpu"], "plugins/qnn": ["ort_qnn"], "plugins/dml": ["ort_dml"]}


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build(project, packages, folder):
    target = folder / packages[0]
    run(sys.executable, "-m", "build", "--outdir", target, ROOT / project, folder=folder)
    (wheel,), (sdist,) = target.glob("*.whl"), target.glob("*.tar.gz")
    run(sys.executable, "-m", "twine", "check", "--strict", wheel, sdist, folder=folder)
    with zipfile.ZipFile(wheel) as archive, tarfile.open(sdist) as sources:
        names, source_names = archive.namelist(), sources.getnames()
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == set(packages)
    for marker in (f"{package}/py.typed" for package in packages):
        assert marker in names and any(name.endswith(marker) for name in source_names), marker
    print(f"{wheel.name} and {sdist.name} pass twine check, and have py.typed", flush=True)
    return wheel


def main(folder):
    os.environ.pop("PYTHONPATH", None)
    os.environ["ORT_CORE_CACHE_DIR"] = str(folder / "cache")
    wheels = [build(*project, folder) for project in PROJECTS.items()]
    venv.create(folder / "env", with_pip=True)
    scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    programs = {name: [scripts / name] for name in ("python", "pip", "ort", "pytest")}

    def providers():
        found = json.loads(run(scripts / "ort", "providers", "--json", folder=folder))["providers"]
        assert all(provider["state"] != "broken" for provider in found), found
        return {provider["short_name"] for provider in found}

    run(scripts / "pip", "install", *wheels, folder=folder)
    follow("tutorial.md", folder, programs)
    print("The tutorial works, and its provider passes the kit", flush=True)
    model = "ort-acme-plugin/model.onnx"
    run(scripts / "ort", "explain", model, "--html", "page.html", folder=folder)
    remaining = {"acme", "cpu", "dml", "qnn", "webgpu"}
    assert providers() == remaining
    for name, option in ("qnn", "soc_model=60"), ("dml", "allow_software_adapter=1"), ("acme", ""):
        chosen = ["--provider", name, *(["--option", option] if option else [])]
        run(scripts / "ort", "compare", model, *chosen, "--tolerance", "0.01", folder=folder)
        run(scripts / "pip", "uninstall", "-y", f"ort-{name}-plugin", folder=folder)
        remaining -= {name, "webgpu"} if name == "dml" else {name}
        assert providers() == remaining
        print(f"{name} runs a model, and removing it leaves {sorted(remaining)}", flush=True)
    run(scripts / "ort", "run", model, folder=folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
