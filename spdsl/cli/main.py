"""The entry point: the table of commands, and the one place where faults become exit statuses."""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

from cyclopts import App, CycloptsError, Parameter

import spdsl
from spdsl.base.errors import SolveError, SpdslError, printable
from spdsl.cli import apply, bundled, classify, impute, models, pca, select
from spdsl.cli.arguments import warn

COMMANDS: tuple[Callable[..., int], ...] = (
    *(models.solve, models.compare, models.sweep, models.check, models.explain, models.export, models.verify),
    *(pca.pca, classify.classify, select.select, apply.apply, impute.impute, bundled.examples, bundled.solvers),
)


def application() -> App:
    app = App(
        name="spdsl",
        help="Write a problem with card(x); get a sparse point, a proven bound, and the gap.",
        version=spdsl.__version__,
        default_parameter=Parameter(negative=()),
        help_format="plaintext",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, command in enumerate(COMMANDS):
        app.command(command, sort_key=order)

    @app.command(sort_key=len(COMMANDS))
    def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
        """Print a shell's completion script."""
        print(app.generate_completion(shell=shell))

    return app


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label must not fail on a narrow console
    try:
        status = application()(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
        return status or 0
    except CycloptsError as error:
        warn(f"error: {printable(' '.join(str(error).split()))}\nhint: see spdsl --help")
    except SpdslError as error:
        warn(error)
        return 1 if isinstance(error, SolveError) else 2
    except MemoryError:
        warn("error: there was not enough memory\nhint: try a cheaper relaxation, or less data")
        return 1
    except KeyboardInterrupt:
        warn("interrupted")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again at exit
        return 0
    except OSError as error:
        warn(f"error: {printable(str(error))}")
    return 2


def script() -> int:
    """`main`, as a whole process. Collecting the modules' objects, again and again, costs a tenth of a short run."""
    # SIGTERM unwinds the stack, which ends the workers and removes a half-written file.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # If it comes while workers start, joblib's own process tidies up after them, and need not say so.
    sys.warnoptions.append("ignore:resource_tracker")
    # A library's warning may quote a label.
    warnings.showwarning = lambda message, *place, **more: warn(f"warning: {printable(str(message))}")
    gc.freeze()
    status = main()
    gc.freeze()
    return status
