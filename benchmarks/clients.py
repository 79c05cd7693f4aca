"""Six real libraries, unmodified, on onnxruntime and under `ort exec`: results and times.

    python dev.py clients [JOB ...] [--rounds N] [--seconds S]

Two models are downloaded first. The libraries then run on local files, with their own downloads
and usage reporting off. The exit code is 1 if any results differ.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

JOBS_SCRIPT = Path(__file__).with_name("client_jobs.py")
# How far floats may differ, as a share of their norm. Other results must be equal.
TOLERANCES = {
    "fastembed": 1e-4,
    "rapidocr": 5e-4,
    "faster_whisper": 1e-4,
    "magika": 5e-4,
    "piper": 2e-3,
    "optimum": 1e-4,
}
LAUNCHERS = {"onnxruntime": [], "ort_core": ["-m", "ort_core", "exec"]}
QUIET = ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY", "DO_NOT_TRACK")
MINILM = ("onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json")
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def fetch(folder):
    files = {f"minilm/{Path(name).name}": ("Xenova/all-MiniLM-L6-v2", name) for name in MINILM}
    for suffix in "", ".json":
        files[f"piper/model.onnx{suffix}"] = "rhasspy/piper-voices", VOICE + suffix
    for local, remote in files.items():
        (folder / local).parent.mkdir(exist_ok=True)
        shutil.copyfile(hf_hub_download(*remote), folder / local)


def run_job(job, runtime, folder, seconds):
    target = folder / "result.npz"
    environment = os.environ | dict.fromkeys(QUIET, "1")
    environment["ORT_CORE_CACHE_DIR"] = str(folder / f"cache-{job}")
    command = [sys.executable, *LAUNCHERS[runtime], JOBS_SCRIPT, job, folder, target, str(seconds)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{job} failed on {runtime}:\n{done.stderr}")
    with np.load(target) as archive:
        results = dict(archive)
    if (used := results.pop("runtime")) != runtime:
        sys.exit(f"{job} ran on {used}, not on {runtime}")
    return float(results.pop("first")), float(results.pop("later")), results


def make_speech(folder):
    """Real speech for the voice detector, at its 16 kHz."""
    audio = run_job("piper", "onnxruntime", folder, 0)[2]["audio"]
    moments = np.arange(0, len(audio), 22_050 / 16_000)
    np.save(folder / "speech.npy", np.interp(moments, range(len(audio)), audio).astype(np.float32))


def error(ours, theirs):
    if ours.shape != theirs.shape or not theirs.size:
        return np.inf
    if theirs.dtype.kind != "f":
        return 0 if np.array_equal(ours, theirs) else np.inf
    return np.nan_to_num(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), nan=np.inf)


def measure(job, folder, rounds, seconds):
    """Prints the job's row, and returns whether its results agree."""
    cold = run_job(job, "ort_core", folder, 0)
    runs = [[run_job(job, name, folder, seconds) for name in LAUNCHERS] for _ in range(rounds)]
    theirs, ours = zip(*runs, strict=True)
    expected = theirs[0][2]
    worst = max(error(run[2][key], expected[key]) for run in (cold, *ours) for key in expected)
    first = [statistics.median(run[0] for run in side) for side in (theirs, ours)]
    later = [statistics.median(run[1] for run in side) * 1e3 for side in (theirs, ours)]
    agrees = worst <= TOLERANCES[job]
    print(
        f"| {job} | {worst:.0e}{'' if agrees else ' DIFFERS'} | {first[0]:.2f} | {first[1]:.2f} "
        f"| {cold[0]:.2f} | {later[0]:.0f} | {later[1]:.0f} | {later[0] / later[1]:.2f} |",
        flush=True,
    )
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(TOLERANCES))
    parser.add_argument("--rounds", type=int, default=3, help="new processes for each runtime")
    parser.add_argument("--seconds", type=float, default=1.0, help="of repeated work in each")
    arguments = parser.parse_args()
    jobs = arguments.jobs or list(TOLERANCES)
    if unknown := set(jobs) - set(TOLERANCES):
        parser.error(f"no such job: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        fetch(folder := Path(scratch))
        if "faster_whisper" in jobs:
            make_speech(folder)
        print(
            "| Library | Error | First result, s: onnxruntime | ort-core | with an empty cache "
            "| Later passes, ms: onnxruntime | ort-core | Speed-up |\n" + "|---" * 8 + "|"
        )
        agreements = [measure(job, folder, arguments.rounds, arguments.seconds) for job in jobs]
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
