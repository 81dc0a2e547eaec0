"""The process that performs jobs, one after another.

It reads pairs of pickles: a job, and its data or None for the same again. It answers with (kind, content).
"""

import pickle
import signal
from contextlib import suppress
from pathlib import Path

from boxopt.experiments.workers.contract import one_line, pickled, with_data
from boxopt.runtime.spawning import take_standard_streams


def main(folder: str) -> None:
    incoming, outgoing = take_standard_streams()
    # Python's handler would let a solve end early, and its record pass for that of a whole run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if folder:
        with suppress(OSError):  # With nowhere to write, a run that needs no file still works.
            Path(folder).mkdir(mode=0o700)

    def send(kind: str, content: object = None) -> None:
        outgoing.write(pickled((kind, content)))
        outgoing.flush()

    data = None
    while True:
        bare_job, new_data = pickle.load(incoming)
        send("received")
        try:
            if new_data is not None:
                data, new_data = pickle.loads(new_data), None
            job = with_data(pickle.loads(bare_job), data)
        except Exception as error:
            send("unreadable", one_line(error))
            return
        try:
            job.prepare()
            send("began")
            send("done", job.perform())
        except BaseException as error:
            send("raised", one_line(error))
            return
