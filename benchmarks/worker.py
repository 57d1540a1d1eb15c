"""Calls the functions of `older_peers.py`, in a process of the Python 3.14 environment.

Arguments and results are pickled, so give arrays and not frames: the two sides have different versions of pandas.
"""

import atexit
import os
import pickle
import subprocess
import sys
import time
from functools import cache, partial

from environments import OLDER, python_of

_overhead = 0.0


def clock():
    """Seconds, in which a call counts for the time that it took inside the worker."""
    return time.perf_counter() - _overhead


def call(name, *arguments):
    """A result that is a function, such as a predictor, stays in the worker and is called likewise."""
    global _overhead
    start, process = time.perf_counter(), _process()
    try:
        _send((name, arguments), process.stdin)
        is_function, result, seconds = pickle.load(process.stdout)
    except BrokenPipeError, EOFError:
        raise RuntimeError(f"The worker ended during {name!r}. Its error is above.") from None
    _overhead += time.perf_counter() - start - seconds
    return partial(call, result) if is_function else result


@cache
def _process():
    if not python_of(OLDER).exists():
        sys.exit("This peer needs an environment of its own. Run benchmarks/environments.py first.")
    process = subprocess.Popen([python_of(OLDER), __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate)  # which ends its input
    return process


def _send(message, pipe):
    pickle.dump(message, pipe)
    pipe.flush()


def _serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a peer prints must not mix with the replies
    import older_peers

    functions = dict(vars(older_peers))
    while sys.stdin.buffer.peek():
        name, arguments = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        result = functions[name](*arguments)
        seconds = time.perf_counter() - start
        if is_function := callable(result):
            functions[key := f"{name} {len(functions)}"] = result
        _send((is_function, key if is_function else result, seconds), replies)


if __name__ == "__main__":
    _serve()
