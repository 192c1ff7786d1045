"""Prints how often each word occurs in a file."""

import argparse
from collections import Counter
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    counts = Counter(options.file.read_text(encoding="utf-8").lower().split())
    rows = sorted(counts.items())
    for word, count in rows:
        print(word, count)


if __name__ == "__main__":
    main()
