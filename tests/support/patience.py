"""Tests of what happens at a time limit, on a machine of any speed."""


def given_time(run, seconds, *, until):
    """`run(seconds)`, made again with longer limits while `until` says that it stopped too soon to judge."""
    for limit in (seconds, 4 * seconds, 16 * seconds):
        answer = run(limit)
        if until(answer):
            break
    return answer
