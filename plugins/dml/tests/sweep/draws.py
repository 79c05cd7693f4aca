"""Seeded, unkind values."""

import numpy as np

FLOATS = (np.float32, np.float32, np.float16)
BYTES = (np.int8, np.uint8)
INTEGERS = (np.int32, *BYTES)
NUMBERS = (*FLOATS, *INTEGERS)
MOVABLE = (*NUMBERS, np.int64, np.bool_)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(0, 1)

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def shape(self, least_rank=1, most_rank=4):
        return [self.pick(1, 2, 3, 4, 5, 8) for _ in range(self.integer(least_rank, most_rank))]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def mixed(self, shape, *sources):
        """Each element is from one of `sources`."""
        chosen = self.rng.integers(len(sources), size=shape)
        return np.choose(chosen, [np.broadcast_to(source, shape) for source in sources])

    def anything(self, shape, dtype):
        """From the type's whole range, but for float32's subnormals, which devices flush."""
        rng, kind = self.rng, np.dtype(dtype).kind
        if kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        if kind != "f":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            wide = rng.integers(low, high, shape, dtype, endpoint=True)
            ends = rng.choice(np.array([low, low + 1, high - 1, high, 0, 1], dtype), shape)
            small = rng.integers(-9, 40, shape).astype(dtype)
            shifted = wide >> rng.integers(0, np.iinfo(dtype).bits, shape).astype(dtype)
            return np.asarray(self.mixed(shape, wide, ends, small, shifted), dtype)
        limits = np.finfo(dtype)
        least = float(limits.tiny if dtype == np.float32 else limits.smallest_subnormal)
        sizes = self.mixed(
            shape,
            2 ** rng.uniform(np.log2(least), np.log2(float(limits.max)), shape),
            2 ** rng.uniform(-12, 12, shape),
            rng.uniform(0, 4, shape),
            rng.uniform(0, 110, shape),
            1 + rng.standard_normal(shape) * 2 ** rng.uniform(-24, -2, shape),
            rng.integers(0, 20, shape) / 2,
            np.rint(2 ** rng.uniform(0, 15, shape)) * np.pi / 2,
            rng.choice([0, 1, least, float(limits.max), np.inf, np.nan], shape),
        )
        return np.asarray(sizes * rng.choice([-1, 1], shape), dtype)

    def terms(self, shape, dtype, finite=False):
        """For sums: offsets, fill values, masks and outliers, whose products fit float32."""
        rng = self.rng
        if np.dtype(dtype).kind != "f":
            return self.anything(shape, dtype)
        scale = self.pick(1, 1, *((1e-3, 300) if dtype == np.float16 else (1e-9, 1e4, 1e9)))
        normal = rng.standard_normal(shape)
        values = scale * self.pick(
            normal,
            normal,
            np.abs(normal),
            normal + 100,
            np.full(shape, rng.standard_normal()),
            normal > 0.5,
            np.where(rng.random(shape) < 0.05, 150, normal / 100),
        )
        if not finite and rng.random() < 0.25:
            odd = rng.choice(self.pick([np.inf], [-np.inf], [np.nan], [np.inf, -np.inf]), shape)
            values = np.where(rng.random(shape) < self.pick(2 / np.size(values), 0.3), odd, values)
        return np.asarray(values, dtype)

    def encoding(self, dtype, shape=()):
        """A scale and a zero point: symmetric, asymmetric, or at an end of the range."""
        scale = 2.0 ** self.pick(self.rng.uniform(-9, 1, shape), self.rng.integers(-6, 2, shape))
        middle = np.full(shape, (np.iinfo(dtype).min + np.iinfo(dtype).max + 1) // 2, dtype)
        return np.asarray(scale, np.float32), self.pick(middle, self.anything(shape, dtype))

    def windows(self, rank, least_pad=0):
        """The kernel's sizes, and attributes whose pads may be as large as it, or larger."""
        kernel = self.integers(1, 4, rank)
        attributes = {"strides": self.integers(1, 3, rank), "dilations": self.integers(1, 2, rank)}
        if self.integer(0, 4):
            pads = self.integers(*self.pick((0, 1), (0, 5), (least_pad, 2)), 2 * rank)
            return kernel, {**attributes, "pads": pads}
        return kernel, {**attributes, "auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
