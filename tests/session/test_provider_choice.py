"""A list of providers is the user's order of fallback."""

import pickle

import pytest

import ort_core as ort
from ort_core.provider import OpRegistry
from tests.models import check, one_op, random, session
from tests.packages import Plugin, registered

MODEL, FEEDS = one_op("Neg", random(3))
CPU, CUDA, CARD, UNPLUGGED = (f"{n}ExecutionProvider" for n in ("CPU", "CUDA", "Card", "Unplugged"))
ops = OpRegistry()
ops.kernel("Neg")(lambda x: -x)


def card(is_there):
    def start(options):
        if options.keys() - {"library"}:
            raise ort.InvalidArgument("its only option is library")
        if not is_there or options.get("library") == "absent.so":
            raise OSError("no such library" if is_there else "no card was found")
        return object()

    return Plugin(ort_create_provider=start, ort_op_builders=lambda: ops)


@pytest.fixture(autouse=True)
def _cards():
    with registered(**{CARD: card(True), UNPLUGGED: card(False)}):
        yield


@pytest.mark.parametrize(
    ("providers", "used", "skipped"),
    [
        ([CUDA, CPU], [CPU], [CUDA]),
        ([(CUDA, {"device_id": 0}), "cpu"], [CPU], [CUDA]),
        ([CPU, CUDA], [CPU], [CUDA]),
        (["AcmeExecutionProvider", CPU], [CPU], ["AcmeExecutionProvider"]),
        ([(UNPLUGGED, {"library": "a.so"}), CPU], [CPU], [UNPLUGGED]),
        ([CUDA, UNPLUGGED, CARD], [CARD, CPU], [CUDA, UNPLUGGED]),
    ],
)
def test_a_provider_that_is_missing_is_skipped_with_one_warning(providers, used, skipped):
    with pytest.warns(ort.PluginWarning, match=skipped[-1]) as caught:
        runner = ort.InferenceSession(MODEL, providers=providers)
    assert [warning.filename for warning in caught] == [__file__]
    assert runner.get_providers() == list(runner.get_provider_options()) == used
    assert runner.explain().counts() == {used[0]: 1}
    assert list(runner.explain().to_dict()["skipped"]) == skipped
    assert ("no card was found" if UNPLUGGED in skipped else "Install") in str(runner.explain())


def test_every_provider_of_onnxruntime_can_be_skipped():
    import onnxruntime

    for name in set(onnxruntime.get_all_providers()) - set(ort.get_all_providers()):
        with pytest.warns(ort.PluginWarning, match=name):
            check(MODEL, FEEDS, [name, CPU])


@pytest.mark.parametrize(
    ("providers", "config", "message"),
    [
        (["CUDAExecutionProvder", CPU], {}, f"Did you mean {CUDA}"),
        (["CudaExecutionProvider", CPU], {}, f"Did you mean {CUDA}"),
        (["CradExecutionProvider", CPU], {}, f"Did you mean {CARD}"),
        (["fastest", CPU], {}, "no provider 'fastest'"),
        ([(CARD, {"libary": "a.so"}), CPU], {}, "its only option"),
        ([(UNPLUGGED, {"libary": "a.so"}), CPU], {}, "its only option"),
        ([(CARD, {"library": "absent.so"}), CPU], {}, "no such library"),
        ([CARD, CPU], {"ep.cardexecutionprovider.library": "absent.so"}, "no such library"),
        ([CUDA], {}, f"no provider '{CUDA}'"),
        ([UNPLUGGED], {}, "no card was found"),
        ([CUDA, UNPLUGGED], {}, f"(?s){CUDA}.*no card was found"),
        ([UNPLUGGED, CARD], {"session.disable_cpu_ep_fallback": 1}, "no card was found"),
    ],
)
def test_what_stays_an_error(providers, config, message):
    with pytest.raises((ort.InvalidArgument, ort.EPFail), match=message):
        session(MODEL, providers, config)


def test_without_enable_fallback_nothing_is_skipped():
    with pytest.raises(ort.EPFail, match="no card was found"):
        ort.InferenceSession(MODEL, providers=[UNPLUGGED, CPU], enable_fallback=0)


def test_a_pickle_keeps_the_order_for_the_receivers_hardware():
    with pytest.warns(ort.PluginWarning):
        content = pickle.dumps(session(MODEL, [UNPLUGGED, CPU]))
    ort.register_provider(UNPLUGGED, card(True))
    assert pickle.loads(content).explain().counts() == {UNPLUGGED: 1}
    lone = pickle.dumps(session(MODEL, [UNPLUGGED]))
    ort.register_provider(UNPLUGGED, card(False))
    with pytest.raises(ort.EPFail, match="no card was found"):
        pickle.loads(lone)


def test_set_providers_skips_too():
    runner = session(MODEL, [CARD])
    with pytest.warns(ort.PluginWarning, match=CUDA):
        runner.set_providers([CUDA, CPU])
    assert (runner.get_providers(), list(runner.explain().skipped)) == ([CPU], [CUDA])
