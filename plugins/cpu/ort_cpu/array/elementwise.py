"""The element-wise ops, which the core defines as expressions."""

from ort_core.provider.elementwise import definitions
from ort_cpu.array.registry import ops

for (_domain, _op_type), _versions in definitions.entries.items():
    for _since, _function in _versions.items():
        ops.elementwise(_op_type, since=_since, domain=_domain)(_function)
