"""The growing vector of unknowns, and the indicators that stand for `card`."""

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, group_maxima
from spdsl.conic.affine import Affine
from spdsl.model.nodes import Apply
from spdsl.passes.form import Links

FIELDS = np.dtype(
    {
        "names": ["lower", "upper", "two_valued", "integer", "owner", "indicator"],
        "formats": [float, float, bool, bool, np.intp, np.intp],
    }
)


class Unknowns:
    def __init__(self) -> None:
        self.size = 0
        self.owners: list[Apply] = []  # the atoms that unknowns stand for
        self.definitions: list[Affine] = []  # rows that tie each compound entry of a card to its unknown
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
            self._table = np.resize(self._table, 2 * (self.size + count))
        if owner:
            self.owners.append(owner)
        new = self._table[self.size : self.size + count]
        new["lower"], new["upper"], new["two_valued"], new["integer"] = lower, upper, two_valued, False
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

    def indicators(self, node: Apply, argument: Affine) -> Affine:
        """For each group, what stands for "it holds a nonzero". The same entries always get the same indicator."""
        groups, count = node.atom.groups, node.atom.count
        argument = argument.merged()
        varying = argument.row_counts() > 0
        always = group_maxima(groups, ~varying & (argument.const != 0), count, 0.0)
        open_rows = np.flatnonzero(varying & (always[groups] == 0))
        variables, entries = self._as_variables(argument[open_rows])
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

    def _as_variables(self, rows: Affine) -> tuple[Array, Affine]:
        """An unknown for each row that is zero just when the row is; and that unknown in the model's terms."""
        counts = rows.row_counts()
        starts = np.cumsum(counts) - counts
        simple = (counts == 1) & (rows.const == 0)
        variables = rows.cols[starts]
        fresh: list[int] = []
        for row in np.flatnonzero(~simple).tolist():
            own = slice(starts[row], starts[row] + counts[row])
            key = rows.cols[own].tobytes() + rows.vals[own].tobytes() + rows.const[row].tobytes()
            if key not in self._entries:
                self._entries[key] = self.size + len(fresh)
                fresh.append(row)
            variables[row] = self._entries[key]
        if fresh:
            self.definitions.append(rows[fresh] - Affine.of(self.add(len(fresh))))
        return variables, Affine(rows.rows, rows.cols, np.where(simple[rows.rows], 1.0, rows.vals), rows.const)
