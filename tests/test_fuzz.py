"""Damaged files either load or raise the user's error, within a cap on time and memory."""

import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest

CASES = int(os.environ.get("SUBPHENO_FUZZ_CASES", "250"))
EVENTS = (
    b"patient,time,code,value\n1,2020-03-14 08:00,Na,140\n1,2020-03-14 20:00,K,<2.5\n2,2020-03-15 "
    b"09:00,Na,131.5\n"
)
STAYS = b"patient,start,outcome,age,sex\n1,2020-03-14,0,61,F\n2,2020-03-15,1,70,M\n"
TOKENS = [
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b"\x00",
    b"\xff\xff\xff\x7f",
    b"1e999",
    b"-",
    b"/",
    b"9999",
    b" ",
    b"patient",
    b"[",
    b"null",
]


def damage(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        content[at : at + rng.choice([0, 1, 1, 4, 30])] = rng.choice(
            [b"", rng.randbytes(1), rng.choice(TOKENS)]
        )
    return bytes(content)


def readers():
    import numpy as np
    import pandas as pd

    from subpheno.cohort.admission import admission_cohort
    from subpheno.cohort.sources import read_source
    from subpheno.settings.sources import CohortSettings
    from subpheno.store.datasets import read_cohort

    def table():
        settings = CohortSettings.from_flags(
            {"source": "table", "stays": "stays.csv", "labs": "labs.csv"}
        )
        admission_cohort(read_source("table", "events.csv", settings.reading, 48), settings)

    dataset = {
        "data.csv": b"id,age,site,kdigo_stage\na,61,north,1\nb,70.5,south,\n",
        "data.json": (
            b'{"features": ["a", "b"], "units": ["", "%"], "bin_hours": 6, "provenance": {"ids": '
            b'["a", "b"]}}'
        ),
    }
    X = np.arange(8.0).reshape(2, 2, 2)
    contents = {
        "arrays": ((X, pd.Series([0, 1])), 4),
        "lists": ((X.tolist(), [0, 1]), 2),
        "ragged": (([X[0], X[1, :1]], np.array([0, 1])), 5),
    }
    found = {
        name: (
            dataset | {"data.pkl": pickle.dumps(*content)},
            lambda: read_cohort(Path("data.pkl"), None),
        )
        for name, content in contents.items()
    }
    labs = b"name,unit,low,high,table\nsodium,mmol/L,90,200,Na*1\n"
    return found | {"table": ({"events.csv": EVENTS, "stays.csv": STAYS, "labs.csv": labs}, table)}


def fuzz():
    import resource
    import signal

    from subpheno.errors import InputError

    for name, (files, read) in readers().items():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
        refused = 0
        for seed in range(CASES):
            rng = random.Random(seed)
            victim = rng.choice(list(files))
            for file, content in files.items():
                Path(file).write_bytes(damage(content, rng) if file == victim and seed else content)
            signal.alarm(30)
            try:
                read()
            except InputError:
                assert seed, "the undamaged files must load"
                refused += 1
            except Exception as error:
                raise AssertionError(f"{name}, seed {seed}: {Path(victim).read_bytes()}") from error
        assert 0 < refused < CASES


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_damaged_files(study):
    root = str(Path(__file__).parent.parent)
    environment = os.environ | {"PYTHONPATH": root, "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-3000:]


if __name__ == "__main__":
    fuzz()
