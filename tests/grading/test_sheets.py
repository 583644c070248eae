import csv
import io

import pytest

from headcheck.grading import GradingError, overrides
from headcheck.grading.export.roster import Roster
from headcheck.grading.intake.lms import ANONYMOUS, Owner

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,HW 2 (70),HW 3 (71)
,,,,,,Manual Posting
    Points Possible,,,,,10.00,20.00
"Núñez, José",12,007,jn1,A,9.00,
"Li, Bo",13,008,bl1,A,8.00,
"Li, Bo",14,009,bl2,A,7.00,3.00
"Away, Ann",15,010,aa1,A,6.00,EX
"""
MOODLE = """\
Identifier;Full name;Email address;Grade;Maximum Grade;Last modified (grade)
Participant 7;Zoë Adams;za@example.edu;;12,50;-
Participant 8;=1+1;x@example.edu;;12,50;-
Total;;;;;
"""


def fill(path, shares, *options):
    roster = Roster(path, *options)
    filled = roster.fill((owner.name, owner, share) for owner, share in shares.items())
    text = io.StringIO(filled.content.decode("utf-8-sig"))
    return list(csv.reader(text, delimiter=roster.sheet.delimiter)), filled


@pytest.mark.parametrize("text", [CANVAS, "\ufeff" + CANVAS.replace("\n", "\r\n"), "Autumn term\n\n" + CANVAS])
def test_the_import_holds_the_new_marks_and_no_other(write, text):
    shares = {
        Owner("nunezjose", "12", "canvas"): 0.875,
        Owner("libo", "13", "canvas"): 0,
        Owner("libo", "14", "canvas"): None,
        Owner("annaway", "15", "canvas"): 1,
    }
    rows, filled = fill(write("r.csv", text), shares | {Owner("awayann", "99", "canvas"): 1}, "HW 3")
    assert rows == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "HW 3 (71)"],
        ["    Points Possible", "", "", "", "", "20.00"],
        ["Núñez, José", "12", "007", "jn1", "A", "17.50"],
        ["Li, Bo", "13", "008", "bl1", "A", "0.00"],
    ]
    assert (filled.excused, filled.unmatched) == (["Away, Ann"], ["awayann (not on the roster)"])


def test_canvas_with_the_names_in_two_columns(write):
    text = "LastName,FirstName,ID,Section,HW (7)\n  Points Possible,,,,10\nvan Dam,Jo,1,A,\nLi,Bo,2,A,\nNg,Al,3,A,4\n"
    rows, filled = fill(write("r.csv", text), {Owner("vandamjo"): 1, Owner("libo", "2", "canvas"): 0.5}, "HW")
    assert rows[2:] == [["van Dam", "Jo", "1", "A", "10.00"], ["Li", "Bo", "2", "A", "5.00"]]
    assert filled.absent == ["Al Ng"]


GROUPS = """\
Identifier,Full name,Group,Grade,Maximum Grade,Last modified (grade),Feedback comments
Participant 1,Ann O'Neil,Team A,,10,-,old
Participant 2,Bo Li,Team A,,10,-,
Participant 3,Cy Ng,Team_B,,10,-,
"""


@pytest.mark.parametrize(
    ("text", "name", "number", "marked"),
    [
        (GROUPS, "Team A", "3", "12"),
        (GROUPS, "Team B", "1", "3"),
        (GROUPS, "Team C", "1", ""),
        (GROUPS.replace("Group", "Other"), "Team A", "3", ""),
        (GROUPS.replace("Full name", "Other").replace("Group", "More"), "Team A", "3", ""),
        (GROUPS.replace("Full name", "Other"), "Participant", "3", "3"),
        (GROUPS, "Team A-Ann ONeil", "1", "1"),
        (GROUPS, "Bo Li", "1", ""),
    ],
    ids=["group", "underscore", "unknown", "no groups", "no names", "anonymous", "member", "wrong name"],
)
def test_a_moodle_number_counts_only_with_its_name(write, text, name, number, marked):
    rows, filled = fill(write("r.csv", text), {Owner(name, number, "moodle"): 1})
    assert "".join(row[0][-1] for row in rows[1:]) == marked
    assert bool(filled.unmatched) == (not marked)
    assert rows[0][-3:] == ["Grade", "Maximum Grade", "Last modified (grade)"]


def test_an_anonymous_canvas_download_cannot_go_on_a_roster(write):
    with pytest.raises(GradingError, match="anonymous"):
        Roster(write("r.csv", CANVAS), "HW 3").expect([Owner("anon_a1B2c", "a1B2c", ANONYMOUS)])


def test_plain_names_are_matched_only_where_there_is_no_doubt(write):
    rows, filled = fill(
        write("r.csv", CANVAS), {Owner("jose_nunez"): 1, Owner("Bo Li"): 1, Owner("aa1"): 0.5}, "hw 2 (70)"
    )
    assert [(row[1], row[-1]) for row in rows[2:]] == [("12", "10.00"), ("15", "5.00")]
    assert filled.unmatched == ["Bo Li (no single row is theirs: enter it by hand)"]


def test_a_moodle_worksheet_keeps_its_delimiter_and_decimal_comma(write):
    rows, _ = fill(write("r.csv", MOODLE), {Owner("Zoë Adams", "7", "moodle"): 0.5, Owner("1 1", "8", "moodle"): 0})
    assert (rows[1][3], rows[2][1]) == ("6,25", "'=1+1")


def test_a_moodle_gradebook_needs_its_points(write):
    path = write("r.csv", "First name,Last name,Email address,Assignment: HW 3 (Real)\nBo,Li,bl@example.edu,-\n")
    with pytest.raises(GradingError, match="--out-of"):
        Roster(path, "HW 3")
    assert fill(path, {Owner("Bo Li", "5", "moodle"): 0.5}, "HW 3", 30)[0][1][3] == "15.00"


@pytest.mark.parametrize(
    ("content", "column", "said"),
    [
        (CANVAS, None, r'"HW 2 \(70\)", "HW 3'),
        (CANVAS, "ID", "no single column"),
        (CANVAS.replace(",12,", ",1.2E+06,"), "HW 3", "row 4.*not a whole id"),
        (CANVAS.encode("cp1252"), "HW 3", "UTF-8"),
        ("name,mark\nann,\n", "mark", "no header row"),
    ],
)
def test_a_roster_that_cannot_be_used(write, content, column, said):
    with pytest.raises(GradingError, match=said):
        Roster(write("r.csv", content), column)


def test_overrides_as_a_spreadsheet_saves_them(write):
    path = write("o.csv", "\ufeffReason;Student; Score\r\n\r\nill; jose\u0301 ;7,5\r\n;'=x;0\r\n;;\r\n")
    assert overrides.read(path, ["José", "=x"], 10) == {"José": (7.5, "ill"), "=x": (0, "")}


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("anne,5,", 'row 2: no submission is from "anne".*"ann"'),
        ("ann,5,\nann,6,", "row 3: ann is listed twice"),
        ("ann,50,", "more than"),
        ("ann,80%,", "not a number"),
        ("ann,,", "not a number"),
        ("ann,7,5,ill", "more cells"),
    ],
)
def test_a_doubtful_override_stops_the_run(write, rows, said):
    with pytest.raises(GradingError, match=said):
        overrides.read(write("o.csv", f"student,score,reason\n{rows}"), ["ann"], 10)
