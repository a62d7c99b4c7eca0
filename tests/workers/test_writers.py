"""The order in which a build's results are committed."""

from concurrent.futures import Future
from contextlib import closing

from smartcal_workers.build._result_batch import ResultBatch
from smartcal_workers.build._writers import Writers


class SlowTasks:
    """Write tasks that end only when the test says so."""

    most, has_room, work = 4, True, True

    def __init__(self):
        self.sent = []

    def submit(self, batches):
        self.sent.append((batches, Future()))
        return self.sent[-1][1]

    def settle(self, timeout=0):
        pass


def test_rows_wait_for_those_that_they_refer_to_and_others_pass():
    first, follower, other = (ResultBatch([], b"", 5000, set(), []) for _ in range(3))
    with closing(Writers(store=None, build="build")) as writers:
        writers.tasks = tasks = SlowTasks()
        writers.add(follower, after=writers.add(first))
        writers.add(other)
        writers.advance(hurry=True)
        assert [batches for batches, _ in tasks.sent] == [[first], [other]]
        tasks.sent[0][1].set_result(True)
        writers.advance(hurry=True)
        assert tasks.sent[2][0] == [follower]
