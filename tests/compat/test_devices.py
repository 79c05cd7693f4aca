"""Finding and choosing devices as onnxruntime's programs do."""

import pickle

import onnx
import pytest

import ort_core as ort
from ort_core.compat import devices
from ort_core.provider import Device
from tests.models import one_op, random
from tests.packages import Plugin, registered

MODEL, FEEDS = one_op("Neg", random(3))
CPU, CARD, CHIP, SIMULATOR = (f"{n}ExecutionProvider" for n in ("CPU", "Card", "Chip", "Simulator"))
DEVICES = {
    CARD: [Device(f"card {n}", "gpu", options={"slot": n}, vendor="AMD") for n in "01"],
    CHIP: [Device("chip", "npu")],
    SIMULATOR: [Device("pretend", "npu", emulated=True)],
}
Policy = ort.OrtExecutionProviderDevicePolicy


def plugin(found):
    return Plugin(ort_devices=lambda: found, ort_create_provider=lambda: object())


@pytest.fixture(autouse=True)
def _only_these_providers(monkeypatch):
    monkeypatch.setattr(devices, "installed_providers", lambda: [*DEVICES, CPU])
    with registered(**{name: plugin(found) for name, found in DEVICES.items()}):
        yield


def listed():
    return [(found.ep_name, found.device.type.name) for found in ort.get_ep_devices()]


def test_real_devices_are_listed_with_the_cpu_first():
    assert listed() == [(CPU, "CPU"), (CARD, "GPU"), (CARD, "GPU"), (CHIP, "NPU")]
    card = ort.get_ep_devices()[1].device
    assert (card.vendor, card.vendor_id, card.metadata) == (
        "AMD",
        0x1002,
        {"Description": "card 0"},
    )


@pytest.mark.parametrize(
    ("name", "path"),
    [("Mine", r"C:\lib\onnxruntime_providers_simulator.dll"), (SIMULATOR, "/lib/vendor.so")],
)
def test_a_library_stands_for_its_plugin_and_shows_an_emulator_as_a_cpu(name, path):
    before = listed()
    ort.register_execution_provider_library(name, path)
    try:
        assert listed() == [*before, (name, "CPU")]
        (options := ort.SessionOptions()).add_provider_for_devices(ort.get_ep_devices()[-1:], {})
        runner = ort.InferenceSession(MODEL, options)
    finally:
        ort.unregister_execution_provider_library(name)
    assert listed() == before
    assert pickle.loads(pickle.dumps(runner)).get_providers() == [SIMULATOR, CPU]
    with pytest.raises(ort.Fail, match="no library is registered"):
        ort.unregister_execution_provider_library(name)


def test_a_library_without_a_plugin_is_an_error():
    with pytest.raises(ort.InvalidArgument, match="C API, so a plugin of ort-core must take"):
        ort.register_execution_provider_library("Fast", "libonnxruntime_providers_openvino.so")


def test_the_chosen_device_is_used_unless_the_session_names_providers():
    options = ort.SessionOptions()
    assert not options.has_providers()
    options.add_provider_for_devices(ort.get_ep_devices()[2:3], {"power": True})
    options.add_provider("Chip", {})
    options.set_provider_selection_policy(Policy.PREFER_CPU)
    assert options.has_providers()
    used = ort.InferenceSession(MODEL, options).get_provider_options()
    assert list(used.items()) == [(CARD, {"slot": "1", "power": "1"}), (CHIP, {}), (CPU, {})]
    assert ort.InferenceSession(MODEL, options, [CPU]).get_providers() == [CPU]


@pytest.mark.parametrize("count", [0, 2])
def test_devices_must_be_those_of_one_provider(count):
    with pytest.raises(ort.InvalidArgument, match="one provider"):
        ort.SessionOptions().add_provider_for_devices(ort.get_ep_devices()[:count], {})


def first_provider(policy):
    (options := ort.SessionOptions()).set_provider_selection_policy(policy)
    return ort.InferenceSession(MODEL, options).get_providers()[0]


def test_a_policy_prefers_a_real_device_of_its_kind():
    assert list(map(first_provider, Policy)) == [CPU, CPU, CHIP, CARD, CARD, CHIP, CHIP]
    ort.register_provider(CHIP, plugin([]))
    assert first_provider(Policy.PREFER_NPU) == CPU


def test_a_delegate_sees_the_devices_and_the_models_metadata():
    proto, options = onnx.load_from_string(MODEL), ort.SessionOptions()
    onnx.helper.set_model_props(proto, {"wants": "card 1"})
    options.set_provider_selection_policy_delegate(
        lambda found, model, _runtime, _most: [
            each for each in found if each.device.metadata["Description"] == model.get("wants")
        ]
    )
    runner = pickle.loads(pickle.dumps(ort.InferenceSession(proto.SerializeToString(), options)))
    assert runner.get_provider_options() == {CARD: {"slot": "1"}, CPU: {}}
    with pytest.raises(ort.Fail, match="selected no device"):
        ort.InferenceSession(MODEL, options)
