"""Make the tables that tell the default model how words relate."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hyro_mmseg._words.concepts import TABLES
from projects.words.tree import derive_table
from projects.words.wordnet import WordNet


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser('python -m projects.words', description=__doc__)
    parser.add_argument('step', choices=['tree'])
    parser.add_argument('--wordnet', type=Path, default='/usr/share/wordnet', metavar='DIR')
    args = parser.parse_args(argv)
    wordnet = WordNet(args.wordnet)
    (TABLES / 'concepts.tsv').write_text(derive_table(wordnet), encoding='utf-8')
    (TABLES / 'WORDNET-LICENSE').write_text(wordnet.notice, encoding='utf-8')


if __name__ == '__main__':
    main()
