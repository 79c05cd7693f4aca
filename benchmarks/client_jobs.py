"""Ordinary programs on six libraries that use onnxruntime. They know nothing of ort-core.

    python client_jobs.py JOB FOLDER RESULT.npz SECONDS

A job sets its library up on the local files in FOLDER, and returns the work to repeat.
"""

import statistics
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np

SENTENCES = [
    "The ferry leaves the harbour at seven.",
    "A cold wind came down from the hills and shook the last apples from the trees.",
    "Please send the invoice before Friday.",
    "Nobody in the village could remember when the old mill had last turned, or why it stopped.",
    "Add the flour slowly, and keep stirring.",
    "The committee will publish its findings in the spring, after one more round of interviews.",
]
DOCUMENTS = [" ".join((SENTENCES * 2)[i % 6 : i % 6 + 1 + i % 5]) for i in range(32)]


def fastembed(folder):
    from fastembed import TextEmbedding

    model = TextEmbedding(
        "sentence-transformers/all-MiniLM-L6-v2",
        cache_dir=str(folder / "fastembed"),
        specific_model_path=str(folder / "minilm"),
    )
    return lambda: {"embeddings": np.stack(list(model.embed(DOCUMENTS)))}


def rapidocr(_folder):
    import rapidocr
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (1100, 420), "white")
    for line, sentence in enumerate(SENTENCES):
        ImageDraw.Draw(page).text((24, 30 + 62 * line), sentence, "black", font_size=24)
    models = Path(rapidocr.__file__).parent / "models"
    paths = {
        f"{k.title()}.model_path": next(models.glob(f"*_{k}_*")) for k in ("det", "cls", "rec")
    }
    engine = rapidocr.RapidOCR(params={key: str(path) for key, path in paths.items()})

    def read():
        result = engine(np.asarray(page))
        return {"lines": result.txts, "boxes": result.boxes, "scores": result.scores}

    return read


def faster_whisper(folder):
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    speech = np.load(folder / "speech.npy")
    audio = np.tile(np.pad(speech, (16_000, 32_000)), 2)
    audio = audio[: len(audio) // 512 * 512]

    def detect():
        spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=100))
        return {
            "spans": [(span["start"], span["end"]) for span in spans],
            "probabilities": get_vad_model()(audio[: 512 * 100]),
        }

    return detect


def magika(_folder):
    from magika import Magika

    library = Path(sysconfig.get_path("stdlib"))
    files = [*sorted(library.glob("*.py"))[:30], library / "LICENSE.txt", Path(sys.executable)]
    files += sorted(Path(__file__).parents[1].glob("*.toml"))
    detector = Magika()

    def identify():
        results = detector.identify_paths([file for file in files if file.exists()])
        return {
            "types": [str(r.output.label) for r in results],
            "scores": [r.score for r in results],
        }

    return identify


def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "piper" / "model.onnx", download_dir=folder)
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)

    def speak():
        chunks = voice.synthesize(" ".join(SENTENCES[:4]), without_noise)
        return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}

    return speak


def optimum(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder / "minilm")
    model = ORTModelForFeatureExtraction.from_pretrained(folder / "minilm")

    def encode():
        tokens = tokenizer(DOCUMENTS[:8], padding=True, return_tensors="pt")
        results = {}
        for name, model.use_io_binding in ("plain", False), ("bound", True):
            results[name] = model(**tokens).last_hidden_state.numpy()
        return results

    return encode


JOBS = {job.__name__: job for job in (fastembed, rapidocr, faster_whisper, magika, piper, optimum)}

if __name__ == "__main__":
    name, folder, target, seconds = sys.argv[1:]
    start = time.perf_counter()
    work = JOBS[name](Path(folder))
    results = work()
    first, later = time.perf_counter() - start, []
    while sum(later) < float(seconds) or not later:
        start = time.perf_counter()
        work()
        later.append(time.perf_counter() - start)
    runtime = sys.modules["onnxruntime"].InferenceSession.__module__.partition(".")[0]
    np.savez(target, runtime=runtime, first=first, later=statistics.median(later), **results)
