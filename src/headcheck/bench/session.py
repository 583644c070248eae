"""One benchmark run, as a pytest plugin: it hands the tests their trials, and gathers and publishes the results."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pytest
import torch

from headcheck import folders
from headcheck.bench import standings, table
from headcheck.bench.devices import device_named
from headcheck.bench.lineup import Absence, Lineup, Trial
from headcheck.bench.referee import Ready, Referee
from headcheck.bench.settings import Settings
from headcheck.bench.standings import Row
from headcheck.bench.work import Skipped, Wrong
from headcheck.reports import words
from headcheck.running import mishaps


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.device = settings, device_named(settings.device)
        self.referee = Referee(settings, self.device)
        self.output = ""  # for the terminal, once the run is over
        self.unwritten = False
        self._rows: dict[Trial, Row] = {}
        self._fixtures: dict[Trial, Any] = {}
        if settings.threads:
            torch.set_num_threads(settings.threads)

    @cached_property
    def lineup(self) -> Lineup:
        return Lineup(self.settings, self.device)

    @cached_property
    def trials(self) -> dict[str, Trial]:
        return {trial.id: trial for trial in self.lineup.trials}

    @property
    def absences(self) -> list[Absence]:
        """All that is not ranked, for what was found before the races or in them."""
        found = list(self.lineup.absences)
        for contender in dict.fromkeys(trial.contender for trial in self._rows):
            reasons = [row.reason for trial, row in self._rows.items() if trial.contender is contender]
            if contender in self.referee.wrong:
                found.append(Absence(contender.name, contender.path, "wrong", self.referee.wrong[contender]))
            elif all(reasons) and (contender.role == "yours" or contender.compiled):
                reason = f"Skipped at every size{' with its cache' * contender.cached}: {reasons[0]}"
                found.append(Absence(contender.name, contender.path, "unchecked", reason))
        return found

    # What the tests in benchmarks/ use

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if mark := metafunc.definition.get_closest_marker("level"):
            ids = [name for name, trial in self.trials.items() if trial.race.level == mark.args[0]]
            metafunc.parametrize("trial", ids)

    @pytest.fixture
    def compared(self, benchmark: Any, trial: str) -> Any:
        """A context in which the trial's call can be timed, entered only if its output matches float64."""
        if benchmark.disabled:
            pytest.skip("timing is switched off")
        return self._compared(benchmark, self.trials[trial])

    @pytest.fixture
    def left_out(self) -> list[str]:
        return [_sentence(absence) for absence in self.lineup.absences]

    @contextmanager
    def _compared(self, benchmark: Any, trial: Trial) -> Iterator[Ready]:
        race, contender = trial.race, trial.contender
        one_head = race.subject is not None and race.subject.kind in ("head", "attention")
        row = Row(race.title, trial.name, contender.role, trial.shape, one_head, contender.cached)
        benchmark.group = f"{race.title}: length {trial.shape.length}, {row.setting}"
        try:
            with self.referee.admit(trial) as ready:
                yield ready
        except Exception as error:
            benchmark.has_error = True
            row.reason = words.clean(str(error) if isinstance(error, (Skipped, Wrong)) else mishaps.describe(error))
            self._rows[trial] = row
            if isinstance(error, Skipped):
                pytest.skip(row.reason)
            failure = f"{contender.name}: {row.reason}"
        else:
            row.median, row.spread = benchmark.stats["median"], benchmark.stats["iqr"]
            row.flops, row.peak_bytes, row.error = (ready.facts[name] for name in ("flops", "peak_bytes", "error"))
            benchmark.extra_info.update(race=race.title, contender=trial.name, role=contender.role, **ready.facts)
            self._rows[trial], self._fixtures[trial] = row, benchmark
            return
        pytest.fail(failure, pytrace=False)

    # The results

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "level(name): a benchmark of attention, a layer, a block or decoding")

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        machine_info["headcheck"] = {
            "device": self.device.name,
            "accelerator": self.device.hardware(),
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
            "float32_matmul_precision": torch.get_float32_matmul_precision(),
        }
        for changing in ("hz_actual", "hz_actual_friendly"):  # or --benchmark-compare would see another machine
            machine_info.get("cpu", {}).pop(changing, None)

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        skipped = [
            {"race": row.race, "contender": row.contender, **asdict(row.shape), "reason": row.reason}
            for row in self._ranked
            if row.reason
        ]
        output_json["headcheck"] = {"skipped": skipped, "not_ranked": [asdict(absence) for absence in self.absences]}

    @property
    def _ranked(self) -> list[Row]:
        return [row for trial, row in self._rows.items() if trial.contender not in self.referee.wrong]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Before pytest-benchmark saves, so that its files too hold the ratios, and no wrong contender."""
        if self._rows:
            self._publish(session.config)
            if session.exitstatus == pytest.ExitCode.OK and (self.absences or self.unwritten):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        yield

    def _publish(self, config: pytest.Config) -> None:
        races = standings.rank(self._ranked)
        self._complete_extra_info(races)
        info = config.hook.pytest_benchmark_generate_machine_info(config=config)
        self.pytest_benchmark_update_machine_info(info)
        left_out = [_sentence(absence) for absence in self.absences]
        self.output = table.text(races, left_out, info)
        self.output += "".join(f"\n\n{words.clean(note)}" for note in self.lineup.diverted())
        data = config.hook.pytest_benchmark_generate_json(
            config=config,
            benchmarks=[fixture.stats for fixture in self._fixtures.values()],
            include_data=True,
            machine_info=info,
            commit_info=config.hook.pytest_benchmark_generate_commit_info(config=config),
        )
        self.pytest_benchmark_update_json(data)
        from headcheck.bench import page

        try:
            (self.settings.out / "benchmarks.json").write_text(json.dumps(data, indent=1, default=str), "utf-8")
            self.output += f"\n\nOpen the page in a browser: {page.write(races, left_out, info, self.settings.out)}"
        except OSError as error:
            self.unwritten = True
            self.output += f"\n\n{error.filename} cannot be written: {error.strerror}. Name another folder."

    def _complete_extra_info(self, races: dict[str, list[standings.Sweep]]) -> None:
        curves = [curve for sweeps in races.values() for sweep in sweeps for curve in sweep.curves.values()]
        curve_of = {id(row): curve for curve in curves for row in curve}
        for trial, fixture in self._fixtures.items():
            row = self._rows[trial]
            fixture.has_error = trial.contender in self.referee.wrong
            fixture.extra_info.update(ratio_to_fused=row.ratio, gflops_per_second=row.gflops)
            if curve := curve_of.get(id(row)):
                fixture.extra_info["time_growth"] = standings.growth(curve, "median")
                fixture.extra_info["memory_growth"] = standings.growth(curve, "peak_bytes")

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not any(config.getoption(f"benchmark_{name}") for name in ("compare", "histogram", "cprofile", "verbose")):
            config.pluginmanager.getplugin("pytest-benchmark").groups = None  # its tables would repeat ours
        for line in self.output.splitlines():
            terminalreporter.write_line(line)


def _sentence(absence: Absence) -> str:
    verdict = "WRONG, so not ranked" if absence.outcome == "wrong" else "NOT TIMED"
    command = words.command(["headcheck", "check", absence.path or str(folders.REFERENCE)])
    return words.clean(f"{verdict}: {absence.name}. {words.sentence(absence.reason)} For more: {command}")
