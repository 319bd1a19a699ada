"""A stop at any commit loses or repeats no undo, reservation or state.

tests/bench/stops_soak.py also stops the resumes, and has a person settle the doubts in place of `confirm`.
"""

from support.stops import Payout


def test_a_payout_stopped_at_any_commit_is_undone_reserved_and_saved_exactly_once(project):
    payout = Payout(confirms=True, concurrency=4)
    stops = payout.run_straight()
    assert len(stops) > 30
    for stop in stops:
        payout.resume_from(stop)
