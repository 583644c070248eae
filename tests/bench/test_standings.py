from pathlib import Path

import pytest

from headcheck.bench import standings, table
from headcheck.bench.settings import Settings
from headcheck.bench.shapes import Shape, sweep
from headcheck.bench.standings import Row


def row(name, role, length, median, peak=1, race="race", **changes):
    return Row(race, name, role, Shape(length, 12, 64, **changes), median=median, peak_bytes=peak, flops=10**9)


def test_the_yardstick_is_the_fastest_fused_kernel_at_that_very_shape():
    mine = row("mine", "yours", 128, 6.0)
    others = [row("flash", "fused", 128, 3.0), row("cuDNN", "fused", 128, 2.0), row("math", "unfused", 128, 1.0)]
    elsewhere = [row("flash", "fused", 128, 0.1, causal=False), row("stock", "fused", 128, 0.1, race="other")]
    refused = Row("race", "efficient", "fused", mine.shape, reason="no")
    standings.rank([mine, *others, *elsewhere, refused])
    assert (mine.ratio, mine.best.contender) == (3.0, "cuDNN")


def test_with_no_fused_kernel_there_is_no_ratio():
    mine = row("mine", "yours", 128, 0.002, 5_000_000)
    standings.rank([mine])
    assert table.cells(mine)[2:7] == ["2.00 ms", "0%", "-", "500", "5.00 MB"]


def test_growth_is_read_from_the_longest_lengths():
    curve = [row("mine", "yours", n, max(n, 512) ** 2, n) for n in (128, 256, 512, 1024, 2048)]
    assert standings.growth(curve, "median") == pytest.approx(2)
    assert standings.growth(curve, "peak_bytes") == pytest.approx(1)


@pytest.mark.parametrize(("tables", "blamed"), [(3, True), (0.5, False)])
def test_the_score_table_is_blamed_only_where_there_is_room_for_one(tables, blamed):
    rows = [row("flash", "fused", n, 1.0, 1000) for n in (512, 1024)]
    rows += [row("mine", "yours", n, 7.0, int(tables * 12 * n * n * 4)) for n in (512, 1024)]
    [lesson] = table.lessons(standings.rank(rows))
    assert "7.0 times the time" in lesson and ("takes 50.3 MB" in lesson) == blamed


def test_the_default_sweep_varies_everything():
    shapes = sweep(Settings((), Path()), "attention")
    assert Shape(2048, 12, 64) in shapes and (shapes[0].length, max(shape.length for shape in shapes)) == (128, 4096)
    for name in ("heads", "head_size", "causal", "dtype", "backward"):
        assert len({getattr(shape, name) for shape in shapes}) > 1


def test_cuda_sweeps_further_and_in_a_dtype_that_flash_takes():
    assert Shape(16384, 12, 64, dtype="bfloat16") in sweep(Settings((), Path(), device="cuda:1"), "attention")
