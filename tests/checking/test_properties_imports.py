import ast

from headcheck.folders import PROPERTIES


def test_properties_import_nothing_of_ours_but_the_suite():
    trees = [ast.parse(file.read_text(encoding="utf-8")) for file in PROPERTIES.glob("*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {getattr(node, "module", alias.name) for node in imports for alias in node.names}
    assert {tuple(name.split(".")[:2]) for name in names if name.startswith("headcheck")} == {("headcheck", "suite")}
