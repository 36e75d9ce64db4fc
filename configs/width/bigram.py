"""Scores a bigram model on the held-out positions of shakespeare.toml.

    python3 bigram.py $FL_DATA_DIR/shakespeare/input.txt

It counts pairs of characters in all the roles' training text. The number of tokens that it prints
is the one that `fl eval` prints for that config.
"""

import math
import sys
import tomllib
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

# Added to every count. The best of these on the held-out text is taken, which favours the bigram.
SMOOTHINGS = [1, 0.1, 0.01]


def main() -> None:
    data = tomllib.loads(Path(__file__).with_name("shakespeare.toml").read_text())["data"]
    roles: defaultdict[str, str] = defaultdict(str)
    role = None
    for line in Path(sys.argv[1]).read_text().splitlines():
        if not line.strip():
            role = None
        elif role is None:
            role = line.rstrip().removesuffix(":")
        else:
            roles[role] += line + "\n"

    train: Counter[tuple[str, str]] = Counter()
    test: Counter[tuple[str, str]] = Counter()
    for text in roles.values():
        if len(text) >= data["min_tokens"]:
            cut = len(text) - int(len(text) * data["test"])
            train.update(pairwise(text[:cut]))
            test.update(pairwise(text[cut:]))

    after: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (first, second), count in train.items():
        after[first][second] = count
    classes = len({character for pair in train for character in pair}) + 1

    def loss(k: float) -> float:
        chances = {(a, b): (train[a, b] + k) / (after[a].total() + k * classes) for a, b in test}
        return -sum(count * math.log(chances[pair]) for pair, count in test.items()) / test.total()

    right = sum(test[first, seen.most_common(1)[0][0]] for first, seen in after.items())
    print(f"accuracy    {right / test.total():.2%}")
    print(f"perplexity  {math.exp(min(map(loss, SMOOTHINGS))):.2f}")
    print(f"tokens      {test.total()}")


if __name__ == "__main__":
    main()
