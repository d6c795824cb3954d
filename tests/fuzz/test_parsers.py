"""A quick, seeded pass over the fuzz targets, which fail by raising anything but the errors that they expect."""

import random

import parsers
import pytest


@pytest.mark.parametrize("target", parsers.TARGETS.values())
def test_damaged_bytes_raise_only_our_errors(target):
    rng = random.Random(0)
    for seed in parsers.seeds(target):
        target(seed)
        for _ in range(100):
            data = bytearray(seed)
            for _ in range(rng.randint(1, 4)):
                data[rng.randrange(len(data))] = rng.choice(b'\x00\x7f\x80\xff019"[{')
            target(bytes(data[: rng.choice([None, None, rng.randrange(len(data))])]))
