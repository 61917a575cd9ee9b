"""Tuning, with a clock that the test controls."""

from dataclasses import dataclass, replace

import anyshape
import numpy as np
import pytest
from anyshape.cli.main import main
from anyshape.dialects import scalar
from anyshape.driver import autotuner
from anyshape.driver.targets import CpuTarget, target_named
from anyshape.lowering.schedule.strategy import Strategy
from harness import assert_close, normal

W = normal(40, 24)


def linear():
    b = anyshape.NetBuilder()
    return b.build(b.relu(b.input("x", ["n", 40]) @ W))


@pytest.fixture
def clock(monkeypatch, tmp_path):
    """A build takes half the time if its target's text has one of the words in the list."""
    monkeypatch.setenv("ANYSHAPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ANYSHAPE_CACHE_SIZE", "100M")
    monkeypatch.setattr(autotuner, "RACE_SECONDS", 0)
    fast = []

    def nanoseconds(trial, calls):
        is_fast = any(x in f"{trial.target.configs}{trial.target.skipped}" for x in fast)
        return np.full(len(trial.launches), 1000 // len(trial.launches) // (1 + is_fast))

    monkeypatch.setattr(autotuner._Trial, "nanoseconds", nanoseconds)
    return fast


def test_the_winner_is_built_cached_and_saved(clock, tmp_path):
    clock.append("mr=4")
    calls = [(normal(9, 40),), {"x": normal(1, 40)}]
    target = autotuner.tuned(linear(), target_named(), calls, seconds=1e6)
    assert "_4x" in anyshape.emit(linear(), "llvm", target)
    clock.clear()
    assert autotuner.tuned(linear(), target_named(), calls) == target
    anyshape.compile(linear())  # Its kernel is in the cache too, and must not be taken.
    anyshape.compile(linear(), tune=calls).save(tmp_path / "tuned")
    run = anyshape.load_executable(tmp_path / "tuned")
    assert b"_4x" in b"".join(run._image.code)
    for rows in (0, 1, 4, 5, 201):
        x = normal(rows, 40)
        assert_close(run(x)[0], np.maximum(x @ W, 0), 1e-4, 1e-4)


def test_winograd_is_a_candidate(clock, monkeypatch):
    clock.append("cinn-winograd")
    monkeypatch.setattr(autotuner, "MIN_SHARE", 2)
    b = anyshape.NetBuilder()
    program = b.build(b.conv2d(b.input("x", [1, 32, "h", 8]), normal(32, 32, 3, 3)))
    target = autotuner.tuned(program, target_named(), [normal(1, 32, 8, 8)], seconds=1e6)
    assert target.skipped == ("cinn-winograd",)


@dataclass(frozen=True)
class Faulty(Strategy):
    name = "faulty"
    is_wrong: bool = False

    @classmethod
    def match(cls, plan, nest):
        return nest

    @classmethod
    def candidates(cls, plan, nest):
        return cls(False), cls(True)

    def build(self, plan, nest):
        stores = [replace(x, value=x.value + 1) if self.is_wrong else x for x in nest.stores]
        return scalar.nest(nest.axes, *stores, kind=scalar.LoopKind.SERIAL)


def test_a_wrong_candidate_never_wins(clock):
    clock.append("is_wrong=true")
    b = anyshape.NetBuilder()
    program, target = b.build(b.input("x", ["n"]) * 2), CpuTarget(strategies=(Faulty,))
    with pytest.warns(UserWarning, match="changed the results"):
        assert autotuner.tuned(program, target, [normal(5)], seconds=1e6) == target


def test_a_search_that_runs_out_of_time_gives_the_defaults():
    x = normal(3, 40)
    run = anyshape.compile(linear(), tune=[x], tune_seconds=1e-3)
    assert_close(run(x)[0], np.maximum(x @ W, 0), 1e-4, 1e-4)


def test_the_flag(clock, tmp_path):
    b = anyshape.NetBuilder()
    (model := tmp_path / "model.mlir").write_text(str(b.build(b.input("x", ["n"]) * 2)))
    np.savez(call := tmp_path / "call.npz", x=normal(2, 2))
    command = ["compile", str(model), "-o", str(tmp_path / "saved"), "--tune", str(call)]
    assert main(command) == 1
    np.savez(call, x=normal(5))
    assert not main(command)
    assert anyshape.load_executable(tmp_path / "saved")(np.float32([1]))[0] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": []}, "at least one call"),
        ({"tune": normal(2, 40)}, "must list"),
        ({"tune": [normal(2, 40), normal(2, 3)]}, "call 1 of tune"),
        ({"tune": [normal(2, 40)], "tune_seconds": 0}, "positive"),
        ({"tune": [normal(2, 40)], "target": "cuda"}, "cannot be tuned"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(anyshape.Error, match=message):
        anyshape.compile(linear(), **options)
