"""Random graphs of submitted calls, against a model that runs them one after another."""

import random
import zlib
from dataclasses import dataclass, field

import pytest
from harness import PATIENCE

import tracewire


@dataclass
class Cell:
    """A ref, and what the model says of it."""

    ref: object
    value: list | None = None
    failure: str | None = None
    is_box: bool = False  # It lives in the one worker of `solo`.
    worker: int = 0


@dataclass
class Model:
    do: object
    board: object
    rng: random.Random
    cells: list = field(default_factory=list)
    failures: list = field(default_factory=list)  # In the order of their submitting.
    unreported: list = field(default_factory=list)
    box_users: list = field(default_factory=list)  # Follows each call that took a box.
    worker: int = 0

    def fresh_failure(self, tag):
        self.failures.append(tag)
        self.unreported.append(tag)
        return tag

    def inherited(self, cells):
        return min((c.failure for c in cells if c.failure), key=self.failures.index, default=None)

    def expect(self, action, failure):
        if failure is None:
            return self.do(action())
        with pytest.raises((ValueError, tracewire.Crashed)) as caught:
            self.do(action())
        assert tag_of(caught.value) == failure.partition("#")[0]
        if failure in self.unreported:
            self.unreported.remove(failure)
        return caught.value

    def put(self, n):
        self.cells.append(Cell(self.do(self.board.put([n])), [n]))

    def box(self, n):
        ref = self.do(self.board.submit("solo.box", [n]))
        self.cells.append(Cell(ref, [n], is_box=True, worker=self.worker))

    def call(self, n, fails=False):
        chosen = self.rng.sample(self.cells, min(len(self.cells), self.rng.randint(1, 3)))
        split = self.rng.randint(0, len(chosen))
        read, changed = chosen[:split], chosen[split:]
        service = "solo" if any(c.is_box for c in chosen) else self.rng.choice(SERVICES)
        name = f"{service}.{'fail' if fails else 'mix'}"
        marked = [tracewire.inout(cell.ref) for cell in changed]
        seed = str(n) if fails else n
        made = Cell(self.do(self.board.submit(name, seed, [cell.ref for cell in read], marked)))
        failure = self.inherited(chosen)
        if failure is None and any(c.is_box and c.worker != self.worker for c in chosen):
            failure = self.fresh_failure(f"crash#{n}")
        if failure is None and fails:
            failure = self.fresh_failure(seed)
        if failure is None:
            made.value = [zlib.crc32(repr([n, *(cell.value for cell in chosen)]).encode()) % 1000]
        for cell in changed:
            cell.value = None if failure else cell.value + made.value
        for cell in (*changed, made):
            cell.failure = failure
        if any(c.is_box for c in chosen):
            follower = self.do(self.board.submit("bench.echo", made.ref))
            self.box_users.append(Cell(follower, None, failure))
        self.cells.append(made)

    def fail(self, n):
        self.call(n, fails=True)

    def die(self, n):
        """It races all other calls, but for earlier ones on a box, whose fate that would decide."""
        while self.box_users:
            self.wait(n, self.box_users.pop())
        died = Cell(self.do(self.board.submit("solo.die")), None, self.fresh_failure(f"crash#{n}"))
        self.cells.append(died)
        self.worker += 1

    def reset(self, n):
        cell = self.rng.choice(self.cells)
        self.do(cell.ref.reset([n]))
        cell.value, cell.failure, cell.is_box = [n], None, False

    def drop(self, _):
        if len(self.cells) > 1:
            self.cells.pop(self.rng.randrange(len(self.cells)))

    def wait(self, _, cell=None):
        cell = cell or self.rng.choice(self.cells)
        self.expect(cell.ref.wait, cell.failure if cell.failure in self.unreported else None)

    def result(self, _, cell=None):
        cell = cell or self.rng.choice(self.cells)
        if not cell.is_box or cell.failure:
            found = self.expect(cell.ref.result, cell.failure)
        elif cell.worker == self.worker:
            found = self.do(self.board.call("solo.unbox", cell.ref))
        else:
            found = self.expect(lambda: self.board.call("solo.unbox", cell.ref), "crash")
            assert found.exit_status == 3
            return
        assert cell.failure or found == cell.value

    def wait_all(self, _):
        expected, self.unreported = self.unreported, []
        error = self.expect(self.board.wait_all, expected[0] if expected else None)
        others = [tag_of(each) for each in error.others] if expected else []
        assert others == [tag.partition("#")[0] for tag in expected[1:]]


SERVICES = ["bench", "bench", "solo", "lab/bench"]
WEIGHTS = {"put": 8, "box": 5, "call": 45, "fail": 5, "die": 1.2, "reset": 10, "drop": 12}
WEIGHTS |= {"wait": 3, "result": 3, "wait_all": 1.5}


def tag_of(error):
    return "crash" if isinstance(error, tracewire.Crashed) else str(error)


@pytest.mark.parametrize("seed", range(5))
def test_a_random_graph_ends_as_the_sequential_model_does(do, bench, seed):
    rng = random.Random(f"{type(do).__name__} {seed}")
    model = Model(do, bench.options(timeout=PATIENCE), rng)
    model.put(0)
    for n, step in enumerate(rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=150), 1):
        getattr(model, step)(n)
    model.wait_all(None)
    for cell in model.cells:
        model.result(None, cell)
    assert model.failures and any(cell.value for cell in model.cells)
