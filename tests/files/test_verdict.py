"""Which token of a long answer is its verdict."""

import pytest

from smartcal.files._verdict import verdict_step


@pytest.mark.parametrize(("top", "step"), [("5", 3), ("10", None)])
def test_a_rating_on_another_scale_is_no_verdict(top, step):
    def class_of(text):
        return {str(k): k - 1 for k in range(1, 6)}.get(text.strip())

    assert verdict_step(["Fine.", " Rating", ":", " 4", "/", top], class_of, class_of) == step
