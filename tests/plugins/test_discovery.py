import sys

import pytest

import ort_core
from tests.models import check, one_op, random, session
from tests.packages import write_package

MODEL, FEEDS = one_op("Neg", random(3))
WORKING = """
    from ort_core.provider import Device, OpRegistry, hookimpl
    ops = OpRegistry()
    ops.kernel("Neg")(lambda x: -x)

    @hookimpl
    def ort_op_builders():
        return ops

    @hookimpl
    def ort_devices():
        return {devices}
"""
REAL = WORKING.format(devices='[Device("card", "gpu")]')


@pytest.fixture
def install(tmp_path, monkeypatch):
    modules = []

    def install(source, entry="CardExecutionProvider", group="ort.providers"):
        modules.append(module := f"made_for_a_test_{len(modules)}")
        write_package(tmp_path / module, module, source, entry, group)
        monkeypatch.syspath_prepend(tmp_path / module)
        return module

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_a_provider_is_imported_only_when_it_is_asked_for(install):
    module = install(REAL)
    assert check(MODEL, FEEDS).get_providers() == ["CPUExecutionProvider"]
    assert module not in sys.modules
    assert check(MODEL, FEEDS, ["card"]).explain().counts() == {"CardExecutionProvider": 1}


def test_the_order_is_the_users_and_the_cpu_comes_last(install):
    install(REAL)
    install(REAL, "OtherExecutionProvider")
    for names in (["Card", "Other"], ["Other", "Card"]):
        providers = [f"{name}ExecutionProvider" for name in names]
        ours = check(MODEL, FEEDS, providers)
        assert ours.get_providers() == [*providers, "CPUExecutionProvider"]
        assert ours.explain()["y0"].provider == providers[0]


@pytest.mark.parametrize(
    ("devices", "is_listed"),
    [
        ('[Device("card", "gpu")]', True),
        ('[Device("pretend", emulated=True)]', False),
        ("[]", False),
        ("1 / 0", False),
    ],
)
def test_only_a_real_device_is_available(install, devices, is_listed):
    install(WORKING.format(devices=devices))
    available = ort_core.get_available_providers()
    assert ("CardExecutionProvider" in available) == is_listed
    assert available[-1] == "CPUExecutionProvider"


def test_an_emulator_works_when_it_is_named(install):
    install(WORKING.format(devices='[Device("pretend", emulated=True)]'))
    assert check(MODEL, FEEDS, ["card"]).explain()["y0"].provider == "CardExecutionProvider"


BROKEN = {
    "import vendor_sdk_that_is_absent": "vendor_sdk_that_is_absent",
    "def (": "SyntaxError",
    "raise SystemExit('no driver')": "no driver",
    REAL.replace("ort_op_builders", "ort_op_bilders"): "ort_op_bilders",
    REAL.replace("ort_devices()", "ort_devices(colour)"): "colour",
}


@pytest.mark.parametrize(("source", "cause"), BROKEN.items(), ids=BROKEN.values())
def test_a_broken_plugin_is_reported_and_spoils_nothing_else(install, source, cause):
    install(source, "BrokenExecutionProvider")
    install(REAL)
    with pytest.warns(ort_core.PluginWarning, match=cause):
        available = ort_core.get_available_providers()
    assert "CardExecutionProvider" in available
    assert "BrokenExecutionProvider" not in available
    with pytest.raises(ort_core.EPFail, match=f"(?s)BrokenExecutionProvider is broken.*{cause}"):
        session(MODEL, ["broken"])
    check(MODEL, FEEDS, ["card"])


@pytest.mark.parametrize(("source", "cause"), BROKEN.items(), ids=BROKEN.values())
def test_a_broken_extension_is_reported_and_passed_over(install, source, cause):
    install(REAL)
    install(source, "more", "ort.extensions.card")
    with pytest.warns(ort_core.PluginWarning, match=f"(?s)'more'.*{cause}"):
        assert check(MODEL, FEEDS, ["card"]).explain()["y0"].provider == "CardExecutionProvider"


def test_an_extension_of_the_cpu_provider_comes_before_its_own_kernels(install):
    install(
        REAL.replace("-x", "x * 0").split("@hookimpl\n    def ort_dev")[0],
        "x",
        "ort.extensions.cpu",
    )
    assert not session(MODEL).run(None, FEEDS)[0].any()


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("CPUExecutionProvder", "Did you mean CPUExecutionProvider"),
        ("cpuexecutionprovider", "Did you mean CPUExecutionProvider"),
        ("crad", "Did you mean CardExecutionProvider"),
        ("CUDAExecutionProvider", "Install the package that provides it"),
        ("TensorrtExecutionProvider", "Install the package that provides it"),
    ],
)
def test_an_unknown_name_is_an_error_with_a_remedy(install, name, remedy):
    install(REAL)
    with pytest.raises(ort_core.InvalidArgument, match=f"{name}.*{remedy}"):
        session(MODEL, [name])


def test_a_known_provider_that_is_not_installed_names_its_package(monkeypatch):
    monkeypatch.setattr(ort_core.plugins.discovery, "installed_providers", list)
    with pytest.raises(ort_core.InvalidArgument, match="install the package ort-qnn-plugin"):
        session(MODEL, ["QNNExecutionProvider"])
