"""The provider's own translations."""

from ort_core.provider.loops import Translations

preferred = Translations()
"""Tried before the toolkit's."""

last_resorts = Translations()
"""For the forms that the toolkit leaves: slower than its translations, and more general."""
