"""The growing vector of unknowns, and the indicators that stand for `card`."""

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, group_maxima
from spdsl.conic.affine import Affine
from spdsl.model.nodes import Apply
from spdsl.passes.form import Box, Links

FIELDS = np.dtype(
    {
        "names": ["lower", "upper", "two_valued", "integer", "whole", "owner", "indicator"],
        "formats": [float, float, bool, bool, bool, np.intp, np.intp],
    }
)


class Unknowns:
    def __init__(self) -> None:
        self.size = 0
        self.owners: list[Apply] = []  # the atoms that unknowns stand for
        self.definitions: list[Affine] = []  # rows that tie each compound entry of a card to its unknown
        self.slack_rows: list[Affine] = []  # <= 0; they hold each slack above the entry whose positive part it is
        self._table = np.zeros(64, FIELDS)
        self._links: list[Links] = []
        self._entries: dict[bytes, int] = {}
        self._groups: dict[bytes, int] = {}

    def __getitem__(self, name: str) -> Array:
        return self._table[name][: self.size]

    def add(
        self,
        count: int,
        lower: Array | float = -np.inf,
        upper: Array | float = np.inf,
        two_valued: bool = False,
        owner: Apply | None = None,
    ) -> Array:
        if self.size + count > len(self._table):
            old, self._table = self._table, np.zeros(2 * (self.size + count), FIELDS)
            self._table[: len(old)] = old
        if owner:
            self.owners.append(owner)
        new = self._table[self.size : self.size + count]
        new["lower"], new["upper"], new["two_valued"], new["integer"] = lower, upper, two_valued, False
        new["whole"] = False  # it takes only whole values, whether as an integer or through a set
        new["owner"], new["indicator"] = len(self.owners) - 1 if owner else -1, -1
        self.size += count
        return np.arange(self.size - count, self.size)

    def curved(self, variables: Array) -> Array:
        """Which of these stand for an atom, and so may only be pushed down."""
        return self["owner"][variables] >= 0

    def owner_of(self, variable: int) -> Apply:
        return self.owners[self["owner"][variable]]

    def links(self) -> Links:
        variables, indicators = (
            np.concatenate([NO_INDEX, *(getattr(part, name) for part in self._links)])
            for name in ("variable", "indicator")
        )
        return Links(variables, indicators, Affine.stack([part.entries for part in self._links]))

    def indicators(
        self, argument: Affine, groups: Array, count: int, one_sided: Array, box: Box, node: Apply | None = None
    ) -> Affine:
        """For each group, what stands for "it holds a nonzero", or a positive value in a `one_sided` entry.

        The same entries always get the same indicator.
        """
        argument = argument.merged()
        varying = argument.row_counts() > 0
        nonzero = np.where(one_sided, argument.const > 0, argument.const != 0)
        always = group_maxima(groups, ~varying & nonzero, count, 0.0)
        if one_sided.any():  # an unknown of known sign needs no slack
            least, most = argument.interval(*box)
            simple = one_sided & (argument.row_counts() == 1) & (argument.const == 0)
            varying, one_sided = varying & ~(simple & (most <= 0)), one_sided & ~(simple & (least >= 0))
        open_rows = np.flatnonzero(varying & (always[groups] == 0))
        variables, entries = self._as_variables(argument[open_rows], one_sided[open_rows])
        groups = groups[open_rows]
        found = np.full(count, -1)

        alone = np.bincount(groups, minlength=count)[groups] == 1
        fresh, first = np.unique(variables[alone], return_index=True)
        unseen = self["indicator"][fresh] < 0
        new = self.add(int(unseen.sum()), 0.0, 1.0, True, node)
        self["indicator"][fresh[unseen]] = new
        self._links.append(Links(fresh[unseen], new, entries[np.flatnonzero(alone)[first[unseen]]]))
        found[groups[alone]] = self["indicator"][variables[alone]]

        order = np.flatnonzero(~alone)[np.argsort(groups[~alone], kind="stable")]
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(order) else ():
            members, first = np.unique(variables[rows], return_index=True)
            if (key := members.tobytes()) not in self._groups:
                self._groups[key] = self.add(1, 0.0, 1.0, True, node)[0]
                self._links.append(Links(members, np.full(len(members), self._groups[key]), entries[rows[first]]))
            found[groups[rows[0]]] = self._groups[key]
        used = np.flatnonzero(found >= 0)
        return Affine(used, found[used], np.ones(len(used)), always)

    def _as_variables(self, rows: Affine, one_sided: Array) -> tuple[Array, Affine]:
        """An unknown for each row that can be zero just when the row is not counted; and what that unknown equals."""
        counts = rows.row_counts()
        starts = np.cumsum(counts) - counts
        simple = (counts == 1) & (rows.const == 0) & ~one_sided
        variables = rows.cols[starts]
        new: list[int] = []
        for row in np.flatnonzero(~simple).tolist():
            own = slice(starts[row], starts[row] + counts[row])
            key = rows.cols[own].tobytes() + rows.vals[own].tobytes() + (rows.const[row] + 0.0).tobytes()
            if (key := key + one_sided[row].tobytes()) not in self._entries:
                self._entries[key] = self.size + len(new)
                new.append(row)
            variables[row] = self._entries[key]
        if new:
            is_slack = one_sided[new]
            ties = rows[new] - Affine.of(self.add(len(new), np.where(is_slack, 0.0, -np.inf)))
            self.definitions.append(ties[np.flatnonzero(~is_slack)])
            self.slack_rows.append(ties[np.flatnonzero(is_slack)].merged())
        entries = Affine(rows.rows, rows.cols, np.where(simple[rows.rows], 1.0, rows.vals), rows.const)
        if one_sided.any():  # a slack stands for itself
            entries = (entries * (1.0 - one_sided) + Affine.of(variables) * (1.0 * one_sided)).merged()
        return variables, entries
