"""Run a solver where its crash or its deafness to the clock costs only its own answer."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from spdsl.backends.contract import Backend, Raw, Settings
from spdsl.base.children import end_with_parent, end_with_waiting_thread
from spdsl.base.clock import Deadline
from spdsl.conic.program import ConeProgram

START_SECONDS = 0.5  # about what a new process takes to import its solver
QUICK_SECONDS = 3.0  # a solver expected to end this soon does not keep Ctrl-C waiting
Program = TypeVar("Program", bound=ConeProgram)
ENTRY = "import sys; sys.path[:] = sys.argv[2:]; from spdsl.backends.child import serve; serve(int(sys.argv[1]))"


def run(backend: Backend, program: ConeProgram, settings: Settings, deadline: Deadline) -> Raw:
    blind = backend.blind_seconds(program) + settings.careful * backend.careful_seconds(program)
    quick, lock = blind < min(QUICK_SECONDS, max(0.1, deadline.remaining / 4)), backend.lock or threading.Lock()
    # Another thread's turn with the solver is waited for only as long as a child would take to start.
    if quick and lock.acquire(timeout=min(START_SECONDS, deadline.remaining)):
        try:
            return guarded(backend.solve, program, settings)
        finally:
            lock.release()
    return in_child(backend.solve, program, settings, deadline)


def guarded(solve: Callable[[Program, Settings], Raw], program: Program, settings: Settings) -> Raw:
    try:
        return solve(program, settings)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust solver is not an Exception
        return Raw("failed", message=f"{type(error).__name__}: {error}")


def in_child(
    solve: Callable[[Program, Settings], Raw], program: Program, settings: Settings, deadline: Deadline
) -> Raw:
    # The solver's own limit is earlier, so that it can hand back how far it got.
    job = pickle.dumps(
        (
            solve,
            program,
            replace(settings, suffices=None, seconds=max(0.01, 0.8 * settings.seconds - START_SECONDS)),
        )
    )
    pipe, command = subprocess.PIPE, [sys.executable, "-P", "-c", ENTRY, str(os.getpid()), *map(str, sys.path)]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        try:
            answer, _ = child.communicate(job, timeout=min(deadline.remaining, 1e6))
        except subprocess.TimeoutExpired:
            return Raw("stopped", message="time limit")
        finally:
            child.kill()
    if child.returncode != 0:
        return Raw("failed", message=f"its process ended with status {child.returncode}; it may have run out of memory")
    return pickle.loads(answer)


def serve(parent: int) -> None:
    end_with_waiting_thread()
    end_with_parent(parent)
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever a solver prints must not mix with the answer
        pickle.dump(guarded(*pickle.load(sys.stdin.buffer)), answer)
