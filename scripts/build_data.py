"""Rebuild the arrays in tasks/data, byte for byte.

The defaults suit Debian: apt-get install dataset-fashion-mnist bible-kjv bible-kjv-text
"""

import argparse
import gzip
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np

IMAGES = {"train": ("train", 16_000), "validation": ("t10k", 4_000)}


def word_ranks(verses: str) -> np.ndarray:
    """Return each word or punctuation mark as its rank by frequency, with 0 for the commonest."""
    text = re.sub(r"^\S+", "", verses, flags=re.MULTILINE)  # labels such as Ge1:1
    words = re.findall(r"[a-z]+|[^\sa-z]", text.lower())
    rank = {word: place for place, (word, _) in enumerate(Counter(words).most_common())}
    return np.array([rank[word] for word in words], dtype="<u2")


def halved(images: np.ndarray) -> np.ndarray:
    """Return 28×28 images at 14×14: the mean of each four pixels, with halves rounded up."""
    sums = images.reshape(-1, 14, 2, 14, 2).sum(axis=(2, 4))
    return ((sums + 2) // 4).astype(np.uint8)


def read_idx(file: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(file.read_bytes()), dtype=np.uint8, offset=header)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--bible", type=Path, default="/usr/lib/bible.data")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "tasks" / "data")
    args = parser.parse_args()

    command = ["bible", "-p", args.bible.parent, "-d", args.bible.name, "-f", "gen1:1-rev22:21"]
    arrays = {"words": word_ranks(subprocess.check_output(command, encoding="ascii"))}
    for part, (source, count) in IMAGES.items():
        images = read_idx(args.fashion / f"{source}-images-idx3-ubyte.gz", header=16)
        labels = read_idx(args.fashion / f"{source}-labels-idx1-ubyte.gz", header=8)
        arrays[f"fashion-{part}-images"] = halved(images)[:count]
        arrays[f"fashion-{part}-labels"] = labels[:count]

    args.out.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        # Not compressed, since those bytes would depend on the build of zlib.
        np.save(args.out / f"{name}.npy", array)


if __name__ == "__main__":
    main()
