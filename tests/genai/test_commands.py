"""`ort chat`, and onnxruntime_genai under `ort exec`."""

import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ort_core import genai
from ort_core.cli import chat as command
from ort_core.cli.main import main


@pytest.fixture
def ort_chat(folders, model, monkeypatch):
    monkeypatch.setattr(command, "Chat", lambda _, **search: genai.Chat(model, **search))

    def invoke(*arguments, typed=None, status=0):
        line = ["chat", str(folders("grouped")), "--max-new-tokens", "9", *arguments]
        result = CliRunner().invoke(main, line, typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def test_one_answer(folders, model):
    line = ["chat", str(folders("grouped")), "--prompt", "Hi", "--max-new-tokens", "40"]
    result = CliRunner().invoke(main, [*line, "-p", "cpu", "--option", "codegen=0"])
    text = "".join(genai.chat(model, [{"role": "user", "content": "Hi"}], max_new_tokens=40))
    assert result.stdout == "".join(map(command._shown, text)) + "\n"
    assert not re.search("[\0-\b\x0b-\x1f]", result.stdout)
    assert re.fullmatch(
        r"\[prompt: 20 at \S+ tokens/s; answer: \d+ at \S+ tokens/s]\n", result.stderr
    )


def test_turns_share_the_cache(ort_chat):
    first, second, third = ort_chat(typed="Hi\n\nMore\n/clear\nHi\n").stderr.splitlines()
    assert "cached" not in first
    assert int(re.search(r"after (\d+) cached", second)[1]) >= 20
    assert "prompt: 1 after 19 cached" in third


def test_a_full_context_is_a_message(ort_chat):
    result = ort_chat("--prompt", "Hi", "--max-length", "24", status=5)
    assert "Error: the context is full" in result.stderr


def test_ctrl_c_stops_an_answer_and_not_the_chat(ort_chat, monkeypatch):
    step, calls = genai.Generator.generate_next_token, iter(range(99))

    def interrupted(generator):
        if next(calls) == 3:
            raise KeyboardInterrupt
        step(generator)

    monkeypatch.setattr(genai.Generator, "generate_next_token", interrupted)
    monkeypatch.setattr(command, "_is_interactive", lambda: True)
    stopped, second = ort_chat(typed="Hi\nMore\n").stderr.splitlines()
    assert stopped == "Stopped." and "cached" in second


def test_exec_gives_our_package_and_the_real_ones_builder():
    program = """
import importlib.util, onnxruntime_genai as og
from onnxruntime_genai import Generator
print(Generator.__module__, og.__version__, hasattr(og, "MultiModalProcessor"))
print(importlib.util.find_spec("onnxruntime_genai.models.builder").name)
"""
    line = [sys.executable, "-m", "ort_core", "exec", "-c", program]
    printed = subprocess.check_output(line, text=True).split()
    assert printed == [
        "ort_core.genai.generator",
        "0.18.0",
        "False",
        "onnxruntime_genai.models.builder",
    ]
