"""A planned function stands in for the function: in classes, under pickle, and to inspection."""

import functools
import gc
import inspect
import json
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest

import mempool


@mempool.planned
def norm(x, *, power=2):
    """The p-norm."""
    return float((np.abs(x) ** power).sum() ** (1 / power))


class Model:
    scale = 2

    @mempool.planned
    def method(self, x):
        return np.abs(x * self.scale).sum()

    @classmethod
    @mempool.planned
    def of_class(cls, x):
        return np.abs(x * cls.scale).sum()

    @staticmethod
    @mempool.planned(time_limit=0)
    def static(x):
        return np.abs(x * 2).sum()

    partial = mempool.planned(functools.partial(lambda by, x: np.abs(x * by).sum(), 2))


def test_it_keeps_name_documentation_and_signature():
    assert (norm.__name__, norm.__doc__) == ("norm", "The p-norm.")
    assert str(inspect.signature(norm)) == "(x, *, power=2)"
    assert norm(x=np.array([3, -4]), power=1) == 7
    assert mempool.planned(dict)(self=1) == {"self": 1}


@pytest.mark.parametrize("name", ["method", "of_class", "static", "partial"])
def test_methods_share_a_plan_between_instances(name):
    assert [getattr(Model(), name)(np.ones(100)) for _ in range(3)] == [200] * 3
    assert getattr(Model(), name).hits == getattr(Model, name).hits > 0


def test_it_pickles_by_name_or_as_its_function():
    assert pickle.loads(pickle.dumps(norm)) is norm
    assert pickle.loads(pickle.dumps(Model().method))(np.ones(3)) == 6
    assert pickle.loads(pickle.dumps(mempool.planned(np.sum)))(np.ones(3)) == 3


def test_a_cycle_through_it_is_collected():
    model = Model()
    model.step = mempool.planned(model.method)
    result = model.step(np.ones(3))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    assert result == 6


def generator():
    yield


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        (3, "needs a function"),
        (generator, "generator or coroutine"),
        (coroutine, "generator or coroutine"),
        (classmethod(len), "put @classmethod above"),
    ],
)
def test_what_cannot_be_planned_is_refused(argument, cause):
    with pytest.raises(TypeError, match=cause):
        mempool.planned(argument)


@pytest.mark.parametrize("time_limit", [-1, float("nan"), "1"])
def test_a_bad_time_limit_is_refused_at_once(time_limit):
    with pytest.raises(ValueError, match="time_limit"):
        mempool.planned(time_limit=time_limit)


def test_the_recording_is_input_for_the_planner(tmp_path):
    @mempool.planned
    def step():
        first, second = np.empty(100, np.uint8), np.empty(200, np.uint8)
        del first
        np.empty(50, np.uint8)
        return second.copy()

    path = tmp_path / "step.csv"
    with pytest.raises(RuntimeError, match="no recording"):
        step.save_csv(path)
    assert not path.exists()
    step()
    step.save_csv(path)
    assert path.read_text() == "id,lower,upper,size\nt0,0,2,100\nt1,1,4,200\nt2,2,3,50\n"
    assert mempool.plan(step.lifetimes).size == 300
    command = [sys.executable, "-m", "mempool", "plan", path, "--json"]
    assert json.loads(subprocess.check_output(command))["size"] == 300


def test_a_function_that_makes_no_arrays_says_so_once():
    idle = mempool.planned(lambda: bytes(100_000))
    busy = mempool.planned(lambda: np.ones(1000).sum())
    with pytest.warns(RuntimeWarning, match="did nothing.*mempool run") as caught:
        for _ in range(5):
            idle(), busy()
    assert len(caught) == 1 and caught[0].filename == __file__
