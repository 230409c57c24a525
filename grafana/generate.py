"""Writes the dashboards' JSON from boards/. Grafana's SDK needs Python 3.11 or later."""

import argparse
import json
from pathlib import Path

from boards import cost, efficiency, health, limits, nodes, overview, reliability, users
from boards.layout import build
from grafana_foundation_sdk.cog.encoder import JSONEncoder

BOARDS = tuple(
    module.BOARD
    for module in (overview, nodes, reliability, users, limits, efficiency, cost, health)
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "dashboards"
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for board in BOARDS:
        text = json.dumps(build(board), cls=JSONEncoder, indent=2, sort_keys=True)
        (folder / f"{board.uid}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
