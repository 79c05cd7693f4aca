"""The cpu provider's own translations."""

from ort_core.provider.loops import Translations

translations = Translations()
