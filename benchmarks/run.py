"""Time spdsl beside its peers, and write the table in docs/benchmarks.md.

    python benchmarks/run.py [GROUP ...]

Named groups replace only their own rows.
"""

import os
import re
import sys
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"  # before any library starts its threads

os.environ["NUMBA_THREADING_LAYER"] = "workqueue"  # the only one that survives a fork

import combinatorial  # noqa: E402
import completion  # noqa: E402
import field  # noqa: E402
import optima  # noqa: E402
import relaxations  # noqa: E402
import specialists  # noqa: E402
import subsets  # noqa: E402
import tools  # noqa: E402

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
HEADER = (
    "| Work | spdsl, s | Peer | Peer, s | Ratio | Peak MB, ours / peer's | Answers |\n|---|--:|---|--:|--:|--:|---|\n"
)
GROUPS = {
    each.__name__: each
    for each in (
        *(specialists.leaps, specialists.ridge, specialists.logistic, specialists.boxed, field.thresholds),
        *(relaxations.dspca, relaxations.eigen, relaxations.perspective, relaxations.min_card, relaxations.classifier),
        *(relaxations.strong, relaxations.compiling, relaxations.convex, relaxations.through_picos),
        *(optima.sparse_pca, optima.tall, optima.wide, optima.portfolios),
        *(completion.completion, completion.covariance, completion.imputer),
        *(combinatorial.max_cut, combinatorial.change_points),
        *(tools.components, tools.abess, tools.words, tools.sweep, tools.with_data, tools.command_line),
        tools.two_processes,
        *(subsets.subset_paths, subsets.logistic_subsets, subsets.nested),
    )
}


def times(ratio, at_least):
    return "≥ " * at_least + (f"{float(f'{ratio:.2g}'):,.0f}x" if ratio >= 10 else f"{ratio:.2g}x")


def lines(name, group):
    censored = any(not row.peer.finished for row in group.rows)
    yield f"| **{group.title}** (`{name}`; goal {group.goal}) | | | | **{times(group.mean, censored)}** | | |\n"
    for row in group.rows:
        ours, peer = row.ours, row.peer
        seconds = [f"{'> ' * (not side.finished)}{side.seconds:.3g}" for side in (ours, peer)]
        memory = " / ".join(f"{side.megabytes:,.0f}" if side.finished else "-" for side in (ours, peer))
        ratio = times(row.ratio, not peer.finished) if ours.finished else "-"
        yield f"| {row.case} | {seconds[0]} | {peer.name} | {seconds[1]} | {ratio} | {memory} | {row.agreement} |\n"


def write(name, group):
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(HEADER)
    old, _, after = rest.partition("\n\n")
    parts = {re.search(r"`(\w+)`", part)[1]: part for part in re.split(r"(?m)^(?=\| \*\*)", old + "\n") if "`" in part}
    parts[name] = "".join(lines(name, group))
    PAGE.write_text(before + HEADER + "".join(parts.get(each, "") for each in GROUPS) + "\n" + after, encoding="utf-8")


def write_table(name, rows):
    """It replaces the first table after the line that names it."""
    before, mark, rest = PAGE.read_text(encoding="utf-8").partition(f"(`{name}`)")
    rest = re.sub(r"(?m)(^\|.*\n)+", lambda _: "\n".join(rows) + "\n", rest, count=1)
    PAGE.write_text(before + mark + rest, encoding="utf-8")


if __name__ == "__main__":
    for chosen in sys.argv[1:] or [*field.TABLES, *GROUPS]:
        if chosen in field.TABLES:
            write_table(chosen, field.TABLES[chosen]())
            continue
        found = GROUPS[chosen]()
        print(f"{found.title}: {found.mean:.3g}x in the geometric mean\n", flush=True)
        write(chosen, found)
