"""Seeded inputs, at any scale. The same scale always gives the same bytes.

Text is built as a matrix with a row for each record, in which zero bytes are padding.
"""

import string
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Text = NDArray[np.uint8]
Numbers = NDArray[np.int64]

SEED = 1
BATCH = 100_000
VOCABULARY = 200_000
CUSTOMERS = 500_000
REGIONS = 25


def words(rng: Generator, scale: float) -> Iterator[bytes]:
    """256 MB of words of 3 to 10 letters, Zipf-distributed, 5 to 15 a line."""
    vocabulary = _random_text(rng, string.ascii_lowercase, VOCABULARY, 11)
    vocabulary[np.arange(11) >= rng.integers(3, 11, (VOCABULARY, 1))] = 0
    vocabulary[:, -1] = ord(" ")
    cumulative = np.cumsum(1 / np.arange(1, VOCABULARY + 1))
    left = _scaled(256_000_000, scale)
    while left > 0:
        ends = np.cumsum(rng.integers(5, 16, min(BATCH, left // 100 + 1)))
        text = vocabulary[np.searchsorted(cumulative, rng.random(ends[-1]) * cumulative[-1])]
        text[ends - 1, -1] = ord("\n")
        batch = text[text != 0].tobytes()
        left -= len(batch)
        yield batch


def lines(rng: Generator, scale: float) -> Iterator[bytes]:
    """2 million lines of 100 bytes. Keys are all but sure to differ, so one order is right."""
    for rows in _batches(2_000_000, scale):
        yield _join(_random_text(rng, string.ascii_letters + string.digits, len(rows), 99), "\n")


def edges(rng: Generator, scale: float) -> Iterator[bytes]:
    """5 million edges among 500,000 nodes, whose degrees in and out follow power laws."""
    nodes = _scaled(500_000, scale)
    sources, targets = rng.permutation(nodes), rng.permutation(nodes)
    for rows in _batches(5_000_000, scale):
        source = sources[(rng.random(len(rows)) ** 2 * nodes).astype(np.int64)]
        target = targets[(rng.random(len(rows)) ** 3 * nodes).astype(np.int64)]
        yield _join(_digits(source), " ", _digits(target), "\n")


def points(rng: Generator, scale: float) -> Iterator[bytes]:
    """2 million points of 8 floats with four decimals, around 16 centres."""
    centres = rng.uniform(-50, 50, (16, 8))
    for rows in _batches(2_000_000, scale):
        values = centres[rng.integers(0, 16, len(rows))] + rng.normal(0, 10, (len(rows), 8))
        columns: list[Text | str] = []
        for value in values.T:
            whole, fraction = np.divmod((np.abs(value) * 10_000).astype(np.int64), 10_000)
            sign = np.where(value < 0, ord("-"), 0).astype(np.uint8)[:, None]
            columns += [sign, _digits(whole), ".", _digits(fraction, at_least=4), " "]
        yield _join(*columns[:-1], "\n")


def orders(rng: Generator, scale: float) -> Iterator[bytes]:
    """5 million orders, each by any customer."""
    yield b"order_id,customer_id,cents\n"
    for rows in _batches(5_000_000, scale):
        customer = rng.integers(0, _scaled(CUSTOMERS, scale), len(rows))
        cents = rng.integers(1, 100_000, len(rows))
        yield _join(_digits(rows), ",", _digits(customer), ",", _digits(cents), "\n")


def customers(rng: Generator, scale: float) -> Iterator[bytes]:
    """500,000 customers, each in any region."""
    yield b"customer_id,region\n"
    for rows in _batches(CUSTOMERS, scale):
        region = rng.integers(0, REGIONS, len(rows))
        yield _join(_digits(rows), ",region-", _digits(region, at_least=2), "\n")


GENERATORS: dict[str, Callable[[Generator, float], Iterator[bytes]]] = {
    "words.txt": words,
    "lines.txt": lines,
    "edges.txt": edges,
    "points.txt": points,
    "orders.csv": orders,
    "customers.csv": customers,
}


def generate(root: Path, name: str, scale: float) -> str:
    """Writes the file unless it is there, and returns its path under `root`."""
    relative = f"scale-{scale:g}/{name}"
    path = root / relative
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            file.writelines(GENERATORS[name](np.random.default_rng([SEED, *name.encode()]), scale))
        partial.rename(path)
    return relative


def _scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def _batches(count: int, scale: float) -> Iterator[Numbers]:
    total = _scaled(count, scale)
    for start in range(0, total, BATCH):
        yield np.arange(start, min(start + BATCH, total))


def _random_text(rng: Generator, alphabet: str, rows: int, width: int) -> Text:
    letters = np.frombuffer(alphabet.encode(), np.uint8)
    return letters[rng.integers(0, len(letters), (rows, width), dtype=np.uint16)]


def _digits(numbers: Numbers, at_least: int = 1) -> Text:
    width = max(at_least, len(str(numbers.max())))
    text = np.empty((len(numbers), width), np.uint8)
    for place in range(width):
        shown = (numbers > 0) | (place < at_least)
        rest = numbers // 10
        text[:, -1 - place] = (numbers - rest * 10 + ord("0")) * shown
        numbers = rest
    return text


def _join(*columns: Text | str) -> bytes:
    """Puts the columns side by side. A string stands in every row, and may not come first."""
    rows = len(columns[0])
    text = np.hstack(
        [
            np.tile(np.frombuffer(c.encode(), np.uint8), (rows, 1)) if isinstance(c, str) else c
            for c in columns
        ]
    )
    return bytes(text[text != 0])
