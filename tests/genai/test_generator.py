"""The generator, against onnxruntime-genai and against whole sequences in onnxruntime."""

import numpy as np
import onnxruntime_genai
import pytest

from ort_core import genai
from tests.genai import tiny
from tests.genai.tiny import END, tokens


def generator_of(model, module=genai, **search):
    params = module.GeneratorParams(model)
    params.set_search_options(**search)
    return module.Generator(model, params)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)


def steps(generator, prompt):
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
        yield generator.get_next_tokens().tolist(), generator.token_count()


def with_stops(module, folder, stops):
    config = module.Config(str(folder))
    config.overlay(f'{{"model": {{"eos_token_id": {stops}}}}}')
    return module.Model(config)


@pytest.fixture(scope="module")
def stopping(folders):
    stops = [END, *range(0, 250, 9)]
    return {m: with_stops(m, folders("grouped"), stops) for m in (genai, onnxruntime_genai)}


@pytest.mark.parametrize(
    "search",
    [
        {},
        {"min_length": 40},
        {"min_length": 40, "repetition_penalty": 1.7},
        {"min_length": 40, "no_repeat_ngram_size": 1},
        {"min_length": 40, "no_repeat_ngram_size": 2},
        {"do_sample": True, "top_k": 1},
        {"batch_size": 3},
    ],
    ids=str,
)
def test_each_step_is_that_of_onnxruntime_genai(stopping, search):
    batch = search.get("batch_size", 1)
    prompt, found = tokens(7 * batch).reshape(batch, 7), []
    for module, model in stopping.items():
        generator = generator_of(model, module, max_length=48, **search)
        taken = list(steps(generator, prompt))
        found.append((taken, [generator.get_sequence(row).tolist() for row in range(batch)]))
    assert found[0] == found[1]


def test_outputs_are_those_of_onnxruntime_genai(stopping):
    found = []
    for module, model in stopping.items():
        generator = generator_of(model, module, max_length=20)
        generator.append_tokens(tokens(5))
        generator.append_tokens(tokens(3))
        found.append([generator.get_logits(), generator.get_output("logits")])
        generator.set_logits(np.eye(tiny.VOCABULARY, dtype=np.float32)[None, None, 77])
        generator.generate_next_token()
        found[-1] += [generator.get_sequence(0), generator.get_logits()]
    for ours, theirs in zip(*found, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_close(ours, theirs)


@pytest.mark.parametrize("chunk", [0, 37])
@pytest.mark.parametrize("style", tiny.STYLES)
def test_any_appends_and_rewinds_give_the_logits_of_the_sequence(folders, models, style, chunk):
    logits, generator = (
        tiny.reference(folders(style)),
        generator_of(models(style), chunk_size=chunk),
    )
    sequence = []
    for seed, change in enumerate([1, 1, 5, -3, 2, 250, 1, -1, -200, 600, 1, -657, 9]):
        if change > 0:
            sequence += tokens(change, seed).tolist()
            generator.append_tokens(sequence[-change:])
        else:
            del sequence[change:]
            generator.rewind_to(len(sequence))
        assert generator.get_sequence(0).tolist() == sequence
        if sequence:
            assert_close(generator.get_logits()[0, 0], logits(sequence)[-1])


@pytest.mark.parametrize("style", tiny.STYLES)
def test_a_padded_row_gets_what_it_would_alone(folders, models, style):
    rows = [tokens(11).tolist(), [5], [1, END, 2], tokens(4).tolist()]
    padded = [row + [END] * (11 - len(row)) for row in rows[:3]] + [[END] * 7 + rows[3]]
    logits = tiny.reference(folders(style))
    generator = generator_of(models(style), batch_size=4, chunk_size=4, min_length=99)
    for _ in range(2):
        generator.append_tokens(padded)
        sequences = rows
        for _ in range(4):
            assert_close(generator.get_logits()[:, 0], [logits(row)[-1] for row in sequences])
            generator.generate_next_token()
            chosen = generator.get_next_tokens()
            sequences = [[*row, token] for row, token in zip(sequences, chosen, strict=True)]
        generator.rewind_to(0)


def test_generators_of_one_model_are_independent(folders, model):
    logits, pair = tiny.reference(folders("grouped")), [generator_of(model) for _ in range(2)]
    for turn in range(6):
        pair[turn % 2].append_tokens(tokens(3, turn))
    for generator in pair:
        assert_close(generator.get_logits()[0, 0], logits(generator.get_sequence(0))[-1])


def test_an_interrupted_prompt_leaves_the_sequence_as_it_was(folders, model, monkeypatch):
    from ort_core.genai.signature import Signature

    generator, feeds, calls = generator_of(model, chunk_size=4), Signature.feeds, iter(range(9))

    def interrupted(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return feeds(*arguments)

    generator.append_tokens(tokens(5))
    monkeypatch.setattr(Signature, "feeds", interrupted)
    with pytest.raises(KeyboardInterrupt):
        generator.append_tokens(tokens(20))
    assert_close(generator.get_logits()[0, 0], tiny.reference(folders("grouped"))(tokens(5))[-1])


def test_a_seed_repeats_a_sample(model):
    def sample(seed):
        generator = generator_of(model, do_sample=True, random_seed=seed, max_length=30)
        return list(steps(generator, [1]))

    assert sample(3) == sample(3) != sample(4)
    assert sample(-1) != sample(-1)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda g: g.generate_next_token(), "no tokens yet"),
        (lambda g: g.append_tokens([]), "one token or more"),
        (lambda g: g.append_tokens([[1], [2]]), "batch_size"),
        (lambda g: g.append_tokens([1.5]), "whole numbers"),
        (lambda g: g.append_tokens([3, -1]), "-1 is outside the vocabulary of 258"),
        (lambda g: g.append_tokens([258]), "258 is outside"),
        (lambda g: g.append_tokens([1] * 9), "context is full"),
        (lambda g: (g.append_tokens([1] * 8), g.generate_next_token()), "max_length of 8"),
        (lambda g: g.rewind_to(1), "cannot rewind to 1"),
        (lambda g: g.get_sequence(1), "no row 1"),
        (lambda g: g.set_logits([1, 2]), r"not \[1, 258\]"),
    ],
)
def test_a_misuse_is_named(model, misuse, message):
    with pytest.raises(RuntimeError, match=message):
        misuse(generator_of(model, max_length=8))


@pytest.mark.parametrize(
    "search",
    [
        {"top_q": 1},
        {"top_p": 1.5},
        {"top_k": 2.5},
        {"temperature": float("nan")},
        {"temperature": "1"},
        {"do_sample": "false"},
        {"num_beams": 4},
        {"max_length": 701},
        {"repetition_penalty": 0},
        {"stop_tokens": ["a"]},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(model, search):
    with pytest.raises(RuntimeError, match=f"{next(iter(search))} is "):
        generator_of(model, **search)


def test_onnxruntime_genais_options_are_taken(stopping):
    theirs = onnxruntime_genai.GeneratorParams(stopping[onnxruntime_genai]).get_search_options()
    params = genai.GeneratorParams(stopping[genai])
    params.set_search_options(**theirs)
    assert params.get_search_options() == theirs | {"stop_tokens": ()}
