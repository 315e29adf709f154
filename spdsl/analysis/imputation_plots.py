"""The picture of an imputation."""

from typing import Any

from spdsl.analysis.imputation import Imputation
from spdsl.report.figures import MAIN, SECOND, new_figure


def held_out_error(found: Imputation) -> Any:
    figure, (axes,) = new_figure()
    axes.plot([each.rank for each in found.path], [each.error for each in found.path], "o-", color=SECOND, markersize=4)
    axes.plot(found.chosen.rank, found.chosen.error, "o", color=MAIN, markersize=9, label=f"rank {found.chosen.rank}")
    axes.set(xlabel="rank", ylabel="held-out error, in standard deviations", ylim=(0, None))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False)
    return figure
