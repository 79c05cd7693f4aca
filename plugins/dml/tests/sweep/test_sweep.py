"""Each op over the whole range of its inputs, attributes and encodings, against the cpu provider.

ORT_CORE_FUZZ_ROUNDS multiplies the number of cases, and then the seeds are new each time.
ORT_CORE_FUZZ_SEED repeats those of a failure. `-s` shows the counts.
"""

import os
import secrets
from collections import Counter

import pytest

from plugins.dml.tests.cases import VARIANTS, variant
from plugins.dml.tests.sweep.draws import Draw
from plugins.dml.tests.sweep.forms import FORMS
from plugins.dml.tests.sweep.judge import verdict

ROUNDS = int(os.environ.get("ORT_CORE_FUZZ_ROUNDS", "1"))
SEED = int(os.environ.get("ORT_CORE_FUZZ_SEED", secrets.randbits(32) if ROUNDS > 1 else 0))
LEAST_CASES = 9


@pytest.mark.parametrize("names", [VARIANTS[:-1], VARIANTS[-1:]], ids=["webgpu", "directml"])
@pytest.mark.parametrize("family", FORMS)
def test_no_form_is_wrong(family, names):
    (form, op_types), counts, faults = FORMS[family], Counter(), []
    for number in range(max(len(op_types), LEAST_CASES) * ROUNDS):
        draw = Draw([SEED, number, *family.encode()])
        case, name = form(draw, op_types[number % len(op_types)]).vary(draw), draw.pick(*names)
        with variant(name, number) as providers:
            found = verdict(case, providers)
        if found in ("right", "refused", "invalid"):
            counts[found] += 1
        else:
            faults.append(f"seed {SEED}, case {number}, {name}: {case}: {found}")
    print(family, dict(counts))
    assert not faults, "\n".join(faults)
    assert counts["right"] > counts.total() / 3, "too few forms were compared"
