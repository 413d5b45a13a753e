from concurrent.futures import Future

import pytest

from torpor._concurrency.tasks import fulfil


def test_ctrl_c_just_after_a_listener_has_returned_is_still_ctrl_c():
    def press(_):
        raise KeyboardInterrupt

    outcome = Future()
    outcome.add_done_callback(press)
    with pytest.raises(KeyboardInterrupt):
        fulfil(outcome, lambda: 7)
    assert outcome.result() == 7
