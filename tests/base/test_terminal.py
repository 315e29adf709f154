"""No label, file name or argument can drive the terminal."""

import csv
import os
import re
import sys
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

from spdsl.base.files import write_text
from spdsl.report.tables import csv_rows

ODD = "\x1b]0;title\x07\x1b[2J\x9b31m\x08\u202e"
DATA, MODEL = f"d{ODD}.csv", f"m{ODD}.spd"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")


def controls(text):
    return re.findall("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)


def test_no_command_prints_a_control_character(cli):
    values = np.random.default_rng(0).normal(size=(12, 3)) + np.arange(12)[:, None] % 2 * 5
    with open(DATA, "w", encoding="utf-8", newline="") as stream:
        rows = ([f"s{at}{ODD}", *row, f"{'ab'[at % 2]}{ODD}"] for at, row in enumerate(values.tolist()))
        csv.writer(stream).writerows([["", *(name + ODD for name in "uvw"), "kind"], *rows])
    Path(MODEL).write_text(
        f'param A[m, n] from "{DATA}" except "kind"\nparam k = 2\nvar x[n]\nmaximize x\' * cov(A) * x\n'
        "subject to ||x||_2 == 1\n card(x) <= k",
        encoding="utf-8",
    )
    Path(f"bad{ODD}.spd").write_text(f"var x\nminimize x {ODD}", encoding="utf-8")
    for status, *arguments in [
        (0, "solve", MODEL, "--output", f"r{ODD}.json"),
        (0, "solve", MODEL, "--json"),
        (0, "verify", MODEL, f"r{ODD}.json"),
        (0, "check", MODEL),
        (0, "explain", MODEL),
        (0, "compare", MODEL, "--relax", "dspca,l1"),
        (0, "sweep", MODEL, "k=1,2", f"A={DATA}"),
        (0, "export", MODEL, "--output", f"e{ODD}.cbf"),
        (0, "pca", DATA, "--components", "1", "--nonzeros", "2", "--output", f"p{ODD}"),
        (0, "apply", f"p{ODD}/fit.json", DATA),
        (0, "classify", DATA, "--label", "kind", "--linear", "--output", f"c{ODD}"),
        (0, "apply", f"c{ODD}/fit.json", DATA),
        (2, "classify", DATA, "--label", "u"),
        (2, "check", f"bad{ODD}.spd"),
        (2, "solve", f"missing{ODD}.spd"),
        (2, "solve", MODEL, f"--{ODD}"),
        (2, "solve", MODEL, "--solver", ODD),
        (2, "examples", ODD),
    ]:
        ran = cli(*arguments)
        assert ran.status == status and ran.out + ran.err and not controls(ran.out + ran.err), (arguments, ran)


def test_a_terminal_named_as_the_output_file_is_spared_too():
    screen, terminal = os.openpty()
    try:
        write_text(os.ttyname(terminal), f"a{ODD},")
        with open(os.ttyname(terminal), "w", encoding="utf-8") as stream:
            csv_rows([[f"b\r\n\t{ODD}", 1]], stream)
        shown = b""
        while not shown.endswith(b",1\r\n"):
            shown += os.read(screen, 1000)
    finally:
        os.close(screen)
        os.close(terminal)
    assert shown.startswith(b"a") and not controls(shown.decode().rstrip())


def test_a_file_keeps_its_labels():
    csv_rows([[f"a{ODD}", 1]], stream := StringIO())
    assert stream.getvalue() == f"a{ODD},1\n"
