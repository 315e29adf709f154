"""The normal form: what every spelling of a model comes to, and all that recipes and engines see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from spdsl.base.arrays import NO_INDEX, ROUNDING, Array, group_maxima
from spdsl.base.spectra import thin_factors
from spdsl.conic.affine import Affine
from spdsl.model.atoms import Atom, Nuclear
from spdsl.passes.quadratic import Quadratic

Box = tuple[Array, Array]  # a lower and an upper bound for each unknown


@dataclass(frozen=True, eq=False)
class QuadraticRow:
    """`function <= 0`, or `function == 0`."""

    function: Quadratic
    equality: bool
    label: str

    @property
    def convex(self) -> bool:
        return not self.equality and self.function.convex


@dataclass(frozen=True, eq=False)
class SemidefiniteRows:
    """Matrices of one side, each given row by row, that must be semidefinite."""

    entries: Affine
    side: int
    label: str


@dataclass(frozen=True, eq=False)
class Epigraph:
    """`z[output] >= atom(argument)`. Nothing gains from a larger output, so it may be taken to be equal."""

    atom: Atom
    output: Array
    argument: Affine
    label: str


@dataclass(frozen=True, eq=False)
class Links:
    """`z[variable[i]]` is 0 unless `z[indicator[i]]` is 1. It equals `entries[i]`, in the model's own unknowns.

    A slack's entry is the slack itself.
    """

    variable: Array = field(default_factory=lambda: NO_INDEX)
    indicator: Array = field(default_factory=lambda: NO_INDEX)
    entries: Affine = field(default_factory=lambda: Affine.constant([]))

    def __len__(self) -> int:
        return len(self.variable)

    def only(self, kept: Array) -> "Links":
        return Links(self.variable[kept], self.indicator[kept], self.entries[np.flatnonzero(kept)])


@dataclass(frozen=True, eq=False)
class PartialMatrix:
    """The model's only variable, of which z holds just some entries; they come first.

    A point may go on past z with factors `[U; V]`, row by row. The other entries are then those of `U V'`.
    """

    name: str
    shape: tuple[int, int]
    places: Array  # of those entries in the flattened matrix, in rising order
    outputs: dict[type[Atom], int] = field(default_factory=dict)  # the unknown above each function of the whole
    unit: float = 1.0  # the size that the data suggests for an entry

    def assembled(self, entries: Array, factors: Array) -> Array:
        stacked = factors.reshape(sum(self.shape), len(factors) // sum(self.shape))
        matrix = stacked[: self.shape[0]] @ stacked[self.shape[0] :].T
        matrix.ravel()[self.places] = entries + 0.0
        return matrix


@dataclass(frozen=True, slots=True)
class Report:
    """The model's objective is `scale * v + shift` for the normal form's v; if `root`, for the root of v."""

    scale: float = 1.0
    shift: float = 0.0
    root: bool = False

    @property
    def unit(self) -> float:
        """Times v, it is the model's objective, apart from its sign; if `root`, the square of that less its shift."""
        return self.scale**2 if self.root else abs(self.scale)

    def to_model(self, value: float) -> float:
        return float(self.scale * (np.sqrt(max(value, 0.0)) if self.root else value) + self.shift)

    def from_model(self, value: float) -> float:
        value = (value - self.shift) / self.scale
        return float(np.copysign(value * value, value)) if self.root else value


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalForm:
    """Minimise `objective` over z, which holds the model's unknowns first and then those that the passes added."""

    layout: dict[str, Array]  # where each of the model's variables is in z
    own: int  # how many unknowns are the model's
    lower: Array
    upper: Array
    two_valued: Array  # these sit at `lower` or at `upper`; indicators are among them
    integer: Array  # these are whole numbers
    objective: Quadratic
    report: Report
    equalities: Affine  # == 0
    inequalities: Affine  # <= 0
    quadratics: tuple[QuadraticRow, ...] = ()
    semidefinite: tuple[SemidefiniteRows, ...] = ()
    epigraphs: tuple[Epigraph, ...] = ()
    ranks: tuple[Epigraph, ...] = ()
    links: Links = field(default_factory=Links)
    # Entries under card that only loosen inequalities. Nothing is lost by taking each as small as its rows allow.
    slacks: Array = field(default_factory=lambda: NO_INDEX)
    outer_products: dict[str, str] = field(default_factory=dict)  # X was replaced by x * x'
    complemented: Array = field(default_factory=lambda: NO_INDEX)  # these binaries of the model are held as 1 - z
    partial: PartialMatrix | None = None  # in place of the layout
    origin: Affine | None = None  # once centred, the model's unknowns are `z[:own] + origin(z)`
    ranked: bool = False  # runners-up are wanted, so no support may be left out merely because another is as good
    defined: Array = field(default_factory=lambda: NO_INDEX)  # these are 0 in z, and all in `origin`
    history: tuple[str, ...] = ()  # what each pass did

    @property
    def size(self) -> int:
        return len(self.lower)

    def mask(self, index: Array) -> Array:
        chosen = np.zeros(self.size, dtype=bool)
        chosen[index] = True
        return chosen

    @cached_property
    def is_indicator(self) -> Array:
        return self.mask(self.links.indicator)

    @cached_property
    def is_count(self) -> Array:
        """The indicators that stand for `card`. Unlike the model's own binaries, they are only ever pushed down."""
        return self.is_indicator & (np.arange(self.size) >= self.own)

    @cached_property
    def in_low_rank(self) -> Array:
        """The unknowns under a rank or a nuclear norm. Rewrites leave them alone, so that the matrix can be found."""
        atoms = [*self.ranks, *(each for each in self.epigraphs if isinstance(each.atom, Nuclear))]
        return self.mask(np.concatenate([NO_INDEX, *(each.argument.variables for each in atoms)]))

    @cached_property
    def discrete(self) -> Array:
        return self.two_valued | self.integer

    @cached_property
    def steps(self) -> Array:
        """For each choice, the distance between its values."""
        return np.where(self.two_valued[self.choices], (self.upper - self.lower)[self.choices], 1.0)

    @cached_property
    def cost(self) -> Array:
        """The objective's linear coefficients, apart from those inside its squares."""
        return self.objective.linear.dense(np.arange(self.size))[0]

    @cached_property
    def choices(self) -> Array:
        """The discrete unknowns that are still open."""
        return np.flatnonzero(self.discrete & (self.lower < self.upper))

    @cached_property
    def convex_apart_from_choices(self) -> bool:
        has_rank = bool(self.ranks or self.partial)
        return not has_rank and self.objective.convex and all(row.convex for row in self.quadratics)

    @property
    def contradictory(self) -> bool:
        return bool((self.lower > self.upper).any())

    def cover(self, index: Array) -> Affine:
        """For each of these unknowns, an indicator that is 1 where it is nonzero; the constant 1 if it has none."""
        indicator = np.full(self.size, -1)
        indicator[self.links.variable[::-1]] = self.links.indicator[::-1]
        linked = np.flatnonzero(indicator[index] >= 0)
        return Affine(linked, indicator[index][linked], np.ones(len(linked)), (indicator[index] < 0).astype(float))

    @cached_property
    def own_indicator(self) -> Array:
        """For each unknown, an indicator that serves it alone; -1 if it has none."""
        alone = np.bincount(self.links.indicator, minlength=self.size)[self.links.indicator] == 1
        found = np.full(self.size, -1)
        found[self.links.variable[alone][::-1]] = self.links.indicator[alone][::-1]
        return found

    def variables_at(self, point: Array) -> dict[str, Array]:
        if self.partial:
            return {self.partial.name: self.partial.assembled(point[: self.own], point[self.size :])}
        if self.origin is not None:
            point = point[: self.own] + self.origin.at(point)
        if len(self.complemented):
            point = point.copy()
            point[self.complemented] = 1 - point[self.complemented]
        values = {name: point[index] + 0.0 for name, index in self.layout.items()}
        return values | {
            name: np.outer(values[vector], values[vector]) + 0.0 for name, vector in self.outer_products.items()
        }

    def point_of(self, variables: Mapping[str, Array]) -> Array:
        """The form's unknowns for the model's values."""
        point = np.clip(0.0, self.lower, self.upper)
        if self.partial:
            point[: self.own] = (matrix := variables[self.partial.name]).ravel()[self.partial.places]
            found = thin_factors(matrix)
            return np.append(point, np.vstack([found[0], found[1].T])) if found else point
        for name, index in self.layout.items():
            point[index] = variables[name]
        point[self.complemented] = 1 - point[self.complemented]
        if self.origin is not None:
            point[: self.own] -= self.origin.at(point)
            point[self.defined] = 0.0
        point[self.links.variable] = self.links.entries.at(point)
        point[self.slacks[self.slacks >= self.own]] = np.inf
        return self.completed(point)

    @cached_property
    def slack_floors(self) -> tuple[Array, Affine]:
        """For each row with a slack: that slack, and the least that the row lets it be."""
        is_slack, rows = self.mask(self.slacks), self.inequalities
        own = rows.without(~is_slack).merged()
        return own.cols, rows[own.rows].without(is_slack) * (-1 / own.vals)

    def with_least_slacks(self, point: Array) -> Array:
        """A slack costs nothing, so a solver may leave it larger than it need be."""
        if not len(self.slacks):
            return point
        (slacks, floors), point = self.slack_floors, point.copy()
        needed = group_maxima(slacks, floors.at(point), self.size, 0.0)
        needed[needed <= group_maxima(slacks, ROUNDING * floors.term_sizes(point), self.size, 0.0)] = 0.0
        point[self.slacks] = np.minimum(point, needed)[self.slacks]
        return point

    def completed(self, point: Array) -> Array:
        """The point with each slack, each count and each atom's unknown as low as it may be."""
        point = np.where(self.is_count, self.lower, point[: self.size])
        if len(self.slacks):  # atoms may stand under `card(pos(...))`, as well as over it
            point = self.with_least_slacks(self._with_atoms(point))
        counted = self.is_count[self.links.indicator] & (point[self.links.variable] != 0)
        point[self.links.indicator[counted]] = 1.0
        return self._with_atoms(point)

    def _with_atoms(self, point: Array) -> Array:
        for each in self.epigraphs:
            point[each.output] = each.atom.evaluate(each.argument.at(point))
        return point

    def point_with(self, index: Array, values: Array) -> Array:
        """These values, every other unknown as near 0 as it may be, and the indicators that they need."""
        point = np.clip(0.0, self.lower, self.upper)
        point[index] = values
        point[self.links.indicator[point[self.links.variable] != 0]] = 1.0
        return point

    def with_choices(self, lower: Array, upper: Array) -> Box:
        """These bounds, with what the choices so far decide: above all, an entry whose indicator is off is zero."""
        off = self.links.variable[upper[self.links.indicator] == 0]
        lower, upper = lower.copy(), upper.copy()
        lower[off], upper[off] = np.maximum(lower[off], 0.0), np.minimum(upper[off], 0.0)
        if self.integer.any():  # a branch on a whole number may leave out zero
            lower[self.links.indicator[((lower > 0) | (upper < 0))[self.links.variable]]] = 1.0
        for rows in (self._selections, *(_beside_zero_diagonal(each, lower, upper) for each in self.semidefinite)):
            if len(rows):
                self._fix_by(rows, lower, upper)
        return lower, upper

    def _fix_by(self, equations: Affine, lower: Array, upper: Array) -> None:
        """Fix each unknown that is alone in an equation. If an equation cannot hold, the bounds cross."""
        unknown = lower < upper
        fixed = np.where(unknown, 0.0, lower)
        rest, known, noise = equations.without(~unknown), equations.at(fixed), 1e-12 * equations.term_sizes(fixed)
        counts = rest.row_counts()
        alone = (counts[rest.rows] == 1) & ~self.discrete[rest.cols]
        values, index = -known[rest.rows[alone]] / rest.vals[alone] + 0.0, rest.cols[alone]
        allowed = np.clip(values, lower[index], upper[index])
        lower[index] = upper[index] = allowed
        out_of_bounds = np.abs((allowed - values) * rest.vals[alone]) > noise[rest.rows[alone]]
        if out_of_bounds.any() or (np.abs(known) > noise)[counts == 0].any():
            lower[0], upper[0] = 1.0, 0.0

    @cached_property
    def _selections(self) -> Affine:
        """The equations in which one unknown follows from discrete ones."""
        rows = self.equalities
        return rows[np.flatnonzero((rows.without(self.discrete).row_counts() == 1) & (rows.row_counts() > 1))]


def _beside_zero_diagonal(rows: SemidefiniteRows, lower: Array, upper: Array) -> Affine:
    """The entries that must vanish because a diagonal entry in their row does. A solver only ever gets near that."""
    places = np.arange(len(rows.entries)).reshape(-1, rows.side, rows.side)
    least, most = rows.entries[places.diagonal(0, 1, 2)].interval(lower, upper)
    return rows.entries[places.reshape(-1, rows.side)[(most == 0) & (least <= 0)]]
