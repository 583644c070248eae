"""Whose file is this? The names that Canvas, Moodle, Blackboard and Gradescope give to a bulk download."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from headcheck.grading.errors import GradingError
from headcheck.grading.intake.archives import MB, Entry, Refused

CODE = (".py", ".ipynb")
ANONYMOUS = "anonymous canvas"  # a platform whose ids are in no export
GRADESCOPE_METADATA = "submission_metadata.yml"

_BLACKBOARD = re.compile(r"(?P<head>.+_.+?)_attempt_(?P<attempt>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)")
_RECEIPT = re.compile(r"^Name: .*\((?P<user>[^()]+)\)\s*$", re.MULTILINE)
_MOODLE = re.compile(r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_[a-z]+(?:_(?P<file>.*))?")
_CANVAS = re.compile(
    r"(?P<name>.+?)(?P<late>_LATE|_late)?_(?P<id>\d+)_(?:(?P<upload>\d{3,20})_(?P<file>.+)|(?:text|link)\.html)"
)
_CANVAS_ANONYMOUS = re.compile(
    r"(?P<late>LATE_)?anon_(?P<id>[A-Za-z0-9]{5})_(?:(?P<upload>\d{3,20})_(?P<file>.+)|(?:text|link)\.html)"
)
_CANVAS_SUFFIX = re.compile(r"(?:-\d{1,2}|-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})+(?=\.\w+$)")


@dataclass(frozen=True, order=True)
class Owner:
    name: str
    id: str = ""
    platform: str = ""  # whose id that is
    email: str = ""


@dataclass(frozen=True)
class Claim:
    """One file, with the name that its author gave it."""

    owner: Owner
    entry: Entry
    parts: tuple[str, ...]
    attempt: str = ""  # attempts sort by this, and one of them is graded whole
    upload: int = 0  # uploads of one file sort by this
    late: bool = False


def recognised(name: str) -> bool:
    patterns = (_BLACKBOARD, _MOODLE, _CANVAS_ANONYMOUS, _CANVAS)
    return name == GRADESCOPE_METADATA or any(pattern.fullmatch(name) for pattern in patterns)


class Names:
    """Reads the names of one download. Two platforms keep a part of each name in other files."""

    def __init__(self, entries: list[Entry]) -> None:
        self._users = _blackboard_users(entries)
        self._submitters = _gradescope_submitters(entries)

    def claims(self, entry: Entry) -> Iterator[Claim]:
        """Nothing for a stray file, and several for a group's."""
        top, rest = entry.parts[0], entry.parts[1:]
        if top in self._submitters:
            yield from (
                Claim(owner, entry, rest, attempt=top.rpartition("_")[2].zfill(20)) for owner in self._submitters[top]
            )
        elif match := _BLACKBOARD.fullmatch(top):
            user = self._users[match["head"]]
            parts = (match["file"] or "receipt.txt", *rest)
            yield Claim(Owner(user, user, "blackboard"), entry, parts, attempt=match["attempt"])
        elif match := _MOODLE.fullmatch(top):
            yield Claim(Owner(match["name"], match["id"], "moodle"), entry, _named(match["file"], rest))
        elif match := _CANVAS_ANONYMOUS.fullmatch(top) or _CANVAS.fullmatch(top):
            parts = _named(_CANVAS_SUFFIX.sub("", match["file"] or ""), rest)
            name, platform = (match["name"], "canvas") if match.re is _CANVAS else (f"anon_{match['id']}", ANONYMOUS)
            owner = Owner(name, match["id"], platform)
            yield Claim(owner, entry, parts, upload=int(match["upload"] or 0), late=bool(match["late"]))
        elif rest:
            yield Claim(Owner(top), entry, rest)
        elif top.lower().endswith((*CODE, ".zip")):
            yield Claim(Owner(PurePosixPath(top).stem), entry, entry.parts)


def _named(file: str | None, rest: tuple[str, ...]) -> tuple[str, ...]:
    return (file, *rest) if file else rest or ("text.html",)


def _blackboard_users(entries: list[Entry]) -> dict[str, str]:
    """The user in each `title_user`. Both halves may hold underscores, so a receipt decides where there is one."""
    matches = [(match, entry) for entry in entries if (match := _BLACKBOARD.fullmatch(entry.parts[0]))]
    heads = sorted({match["head"] for match, _ in matches})
    title = os.path.commonprefix(heads).rpartition("_")[0]  # noqa: RUF071 (these are not paths)
    users = {head: head.removeprefix(f"{title}_") for head in heads}
    for match, entry in matches:
        if match["file"]:
            continue
        with suppress(Refused):
            named = _RECEIPT.search(entry.read(MB).decode("utf-8-sig", "replace"))
            if named and match["head"].endswith(f"_{named['user']}"):
                users[match["head"]] = named["user"]
    return users


def _gradescope_submitters(entries: list[Entry]) -> dict[str, list[Owner]]:
    metadata = next((entry for entry in entries if entry.parts == (GRADESCOPE_METADATA,)), None)
    if metadata is None:
        return {}
    import yaml

    try:  # the base loaders give only text, so an id keeps its leading zeros
        data = yaml.load(metadata.read(200 * MB), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return {
            folder: [
                Owner(person[":name"], person.get(":sid", ""), "gradescope", person.get(":email", ""))
                for person in about[":submitters"]
            ]
            for folder, about in data.items()
            if about[":submitters"]
        }
    except (yaml.YAMLError, Refused, KeyError, TypeError, AttributeError) as error:
        raise GradingError(
            f"{GRADESCOPE_METADATA} does not list each submission's :submitters:. Export the submissions again, "
            "or remove that file to grade by folder name."
        ) from error
