"""Tables, progress bars and plots. Every character that is printed is ASCII, but for the user's own words."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tabulate import tabulate
from tqdm import tqdm

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH = 100


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    """`align` has an l or an r for each column."""
    sides = ["left" if letter == "l" else "right" for letter in align]
    return tabulate(list(rows), headers, colalign=sides, disable_numparse=True)


def paragraph(*sentences: str) -> str:
    text = " ".join(filter(None, sentences))
    return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)


def page(*pieces: str) -> str:
    return "\n\n".join(filter(None, pieces))


class Progress:
    """A bar on a terminal; elsewhere, one line for each piece of work. With no stream it is silent."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream  # kept, because `sys.stderr` is muted while a learner's code runs

    def say(self, text: str) -> None:
        if self.stream is not None:
            print(f"{text} ...", file=self.stream, flush=True)

    def over(self, items: Sequence[Any], label: str) -> Iterator[Any]:
        if self.stream is not None and self.stream.isatty():
            yield from tqdm(items, label, file=self.stream, leave=False, ascii=True, ncols=79, unit="")
        else:
            self.say(label)
            yield from items


def save(draw: Callable[[Figure], None], target: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False}):  # a word or a name may hold dollar signs
        figure = Figure(figsize=(10, 4.2), layout="constrained")
        draw(figure)
        target.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(target, dpi=100)
