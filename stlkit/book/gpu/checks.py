"""The first item: run the GPU tests, and record how each ended. A test that passed is not rerun."""

import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stlkit import devices
from stlkit.book.recording import new_record, save_record
from stlkit.console import note
from stlkit.results.records import read_record

TESTS = Path(__file__).parents[3] / "tests" / "test_gpu.py"


class _Recorder:
    """A pytest plugin."""

    def __init__(self, path: Path) -> None:
        device = devices.choose_device()
        facts: dict[str, Any] = {"settings": {}, "data": {}, "seconds": 0, "metrics": {}}
        hardware = devices.describe_hardware(device)
        self.path = path
        self.record = new_record("gpu-tests", device=device.type, hardware=hardware, **facts)
        if path.exists() and (earlier := read_record(path))["hardware"] == hardware:
            self.record.update(metrics=earlier["metrics"], seconds=earlier["seconds"])
        self.began = time.monotonic() - self.record["seconds"]

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if self.record["metrics"].get(item.name) != "passed"]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.record["metrics"][report.nodeid.rpartition("::")[2]] = report.outcome
            self.record["seconds"] = round(time.monotonic() - self.began, 1)
            save_record(self.path, self.record)


def run_tests(out: Path) -> int:
    if not (TESTS.exists() and find_spec("pytest")):
        note("The GPU tests are left out. They need the repository, and pytest.")
        return 0
    import pytest

    recorder = _Recorder(out / f"gpu-tests-{devices.choose_device().type}.json")
    status = pytest.main([str(TESTS), "-q", "--tb=short", "-p", "no:cacheprovider"], [recorder])
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else int(status)


if __name__ == "__main__":
    sys.exit(run_tests(Path(sys.argv[1])))
