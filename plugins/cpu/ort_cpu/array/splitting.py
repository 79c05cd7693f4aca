"""StringSplit.

The texts are joined and split in one call, and NumPy counts each one's parts in the joined bytes.
Texts that hold the control characters which that needs as marks are split one by one.
"""

from __future__ import annotations

from itertools import repeat

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.ragged import Ragged, objects
from ort_cpu.array.registry import ops

_END, _CUT, _UNCUT = _MARKS = "\x1f", "\x1e", "\x1d"  # Python takes these for whitespace
_WIDE_SPACES = [c for c in map(chr, range(0x80, 0x3001)) if c.isspace()]
_IS_LETTER = bytes(code >= 0x80 or not chr(code).isspace() for code in range(256))
_ENCODING = "utf-8", "surrogatepass"


@ops.kernel("StringSplit")
def split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    texts = x.ravel().tolist()
    if not delimiter:
        rows = _words(texts, maxsplit)
    elif all(texts):
        rows = _fields(texts, delimiter, maxsplit)
    else:  # an empty text has no parts, where Python gives it one
        present = _fields(list(filter(None, texts)), delimiter, maxsplit)
        rows = Ragged(present.items, np.zeros(x.size, np.int64))
        rows.counts[x.ravel().astype(bool)] = present.counts
    return rows.padded(x.shape, ""), rows.counts.reshape(x.shape)


def _words(texts: list[str], maxsplit: int) -> Ragged:
    if maxsplit >= 0:  # the last part would keep its trailing space
        return Ragged.of(map(str.split, map(str.rstrip, texts), repeat(None), repeat(maxsplit)))
    text = _END.join(["", *texts, ""])
    for space in () if text.isascii() else _WIDE_SPACES:
        text = text.replace(space, " ")
    data = text.encode(*_ENCODING)
    is_letter = np.frombuffer(data.translate(_IS_LETTER), bool)
    is_end = np.frombuffer(data, np.uint8) == ord(_END)
    is_event = is_end.copy()
    is_event[1:] |= is_letter[1:] > is_letter[:-1]  # a word starts
    ends = is_end.take(is_event.nonzero()[0]).nonzero()[0]
    if len(ends) != len(texts) + 1:
        return Ragged.of(map(str.split, texts))
    return Ragged(objects(text.split()), ends[1:] - ends[:-1] - 1)


def _fields(texts: list[str], delimiter: str, maxsplit: int) -> Ragged:
    text = _END.join(["", *texts, ""])
    is_unmarked = _CUT not in text and _UNCUT not in text and text.count(_END) == len(texts) + 1
    if not (texts and is_unmarked and set(delimiter).isdisjoint(_MARKS)):
        return Ragged.of(map(str.split, texts, repeat(delimiter), repeat(maxsplit)))
    data = bytearray(text.replace(delimiter, _CUT), *_ENCODING)
    codes = np.frombuffer(data, np.uint8)
    marks = ((codes == ord(_END)) | (codes == ord(_CUT))).nonzero()[0]  # one before each part
    ends = (codes.take(marks) == ord(_END)).nonzero()[0]
    counts = ends[1:] - ends[:-1]
    codes[marks] = ord(_CUT)
    if 0 <= maxsplit < counts.max() - 1:
        ranks = np.arange(len(marks) - 1) - ends[:-1].repeat(counts)
        codes[marks[:-1][ranks > maxsplit]] = ord(_UNCUT)
        counts = np.minimum(counts, maxsplit + 1)
    text = data[1:-1].decode(*_ENCODING).replace(_UNCUT, delimiter)
    return Ragged(objects(text.split(_CUT)), counts)
