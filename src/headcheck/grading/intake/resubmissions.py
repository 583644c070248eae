"""Notice that one of a student's files is another version of a second, as model_final.py is of model.py.

This runs in the grader's own process, so the code is only searched as text, and never parsed.
"""

from __future__ import annotations

import re
from itertools import combinations, permutations
from typing import NamedTuple

# In a notebook, a line of code starts after a quotation mark or an escaped line end.
_DEFINITION = re.compile(rb'(?:^|"|\\n)(?:class|def) +(\w+) *[(:]', re.MULTILINE)
_IMPORT = re.compile(rb'(?:^|"|\\n)[ \t]{0,40}(?:from|import) ([\w., (\x80-\xff]+)', re.MULTILINE)


class File(NamedTuple):
    content: bytes
    upload: int = 0  # later uploads have larger numbers, where the platform says


Files = dict[tuple[str, ...], File]


def settle(files: Files, attempt: str, notes: list[str]) -> Files:
    """Leave out a file that the wanted upload replaces whole. Where that is in doubt, keep both and say so."""
    loose = _unimported(files)
    sign = 1 if attempt == "latest" else -1
    for kept, other in combinations(sorted(loose, key=lambda parts: -sign * files[parts].upload), 2):
        if {kept, other} <= loose.keys() and files[kept].upload != files[other].upload and loose[other] <= loose[kept]:
            notes.append(f"graded the {attempt} upload, {'/'.join(kept)}, in place of {'/'.join(other)}")
            files = {parts: file for parts, file in files.items() if parts != other}
            del loose[other]
    rivals = {
        one
        for one, other in permutations(loose, 2)
        if loose[one] & loose[other] or files[one].upload != files[other].upload
    }
    if rivals:
        names = " and ".join("/".join(parts) for parts in sorted(rivals))
        notes.append(f"{names} may be versions of one piece of work: the best of each part was graded")
    return files


def _unimported(files: Files) -> dict[tuple[str, ...], set[bytes]]:
    """The files that define something and that no file imports, each with the names that it defines."""
    imports = b" ".join(names for file in files.values() for names in _IMPORT.findall(file.content))
    imported = {*re.split(r"[., (]+", imports.decode(errors="replace")), "__init__"}
    defined = {parts: set(_DEFINITION.findall(file.content)) - {b"main"} for parts, file in files.items()}
    return {parts: names for parts, names in defined.items() if names and parts[-1].removesuffix(".py") not in imported}
