"""The driver from a bound model to its normal form."""

from contextlib import suppress

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import LimitError, ModelError
from spdsl.base.limits import require_memory
from spdsl.conic.affine import Affine
from spdsl.conic.cones import packed_positions
from spdsl.model import algebra, atoms
from spdsl.model.arguments import probe
from spdsl.model.bind import BoundModel
from spdsl.model.constraints import Constraint
from spdsl.model.nodes import Chain, Node, Variable
from spdsl.passes import indicators, integers, rewrite, tidy
from spdsl.passes.domains import require_signs
from spdsl.passes.form import NormalForm, QuadraticRow, Report, SemidefiniteRows
from spdsl.passes.logic import Factors, lower_logic, vanishing_factors
from spdsl.passes.lower import Lowering, require_finite
from spdsl.passes.partial import NotPartial, PartialLowering
from spdsl.passes.polynomial import Polynomial
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.unknowns import Unknowns

BYTES_PER_UNKNOWN = 400  # through every pass, up to a solver's input
PASSES = (
    tidy.scale,
    tidy.round_budgets,
    tidy.solve_simple_quadratics,
    tidy.expand_maxima,
    integers.round_rows,
    tidy.extract_bounds,
    integers.as_binaries,
    indicators.link_binaries,
    indicators.settle,
    indicators.find_slacks,
)


def normalise(model: BoundModel, factored: bool = False) -> NormalForm:
    """If `factored`, a product that must be zero becomes logic. That suits a search, as the quadratic suits lifting."""
    with np.errstate(all="ignore"):  # overflow is caught, and located, by the checks for finite numbers
        form = None
        if defined := rewrite.outer_products(model):
            # Putting x * x' for X fails where X stands inside an atom or a product; then X stays an unknown.
            with suppress(ModelError):
                form = _Collector(model, defined).collect()
        return _tidied(form or _Collector(model, {}, factored=factored).collect())


def normalise_partial(model: BoundModel) -> NormalForm | None:
    """The form that leaves out the entries which the model never names, if the model has such a form."""
    with np.errstate(all="ignore"), suppress(NotPartial):
        return _tidied(_Collector(model, {}, partial=True).collect())
    return None


def _tidied(form: NormalForm) -> NormalForm:
    for tidy_up in PASSES:
        form = tidy_up(form)
    return form


class _Collector:
    def __init__(
        self,
        model: BoundModel,
        defined: dict[Variable, tuple[Constraint, Chain]],
        partial: bool = False,
        factored: bool = False,
    ) -> None:
        self.model, self.defined, self.factored = model, defined, factored
        self.factors: list[Factors] = []
        self.unknowns = Unknowns()
        self.lower = PartialLowering(self.unknowns, model) if partial else Lowering(self.unknowns)
        self.rows: dict[str, list[Affine]] = {"==": [], "<=": []}
        self.semidefinite: list[SemidefiniteRows] = []
        self.history: list[str] = []

    def collect(self) -> NormalForm:
        layout = {
            name: self._place(variable)
            for name, variable in self.model.variables.items()
            if variable not in self.defined and not isinstance(self.lower, PartialLowering)
        }
        own = self.unknowns.size
        vectors: dict[Node, Node] = {}
        for matrix, (constraint, product) in self.defined.items():
            self.lower.lowered[matrix], vectors[matrix] = self.lower(product), product.operands[0]
            self.history.append(f"{matrix.name} was replaced by its definition, {constraint.span.text}")
        definitions = [constraint for constraint, _ in self.defined.values()]
        # A set of values says more than `integer` does, so it has the first claim on an unknown.
        for constraint in sorted(self.model.constraints, key=lambda each: each.ends is not None):
            kept = (
                None
                if constraint in definitions
                else rewrite.on_the_vector(constraint, vectors)
                if vectors
                else constraint
            )
            if kept:
                try:
                    self._constraint(kept)
                except LimitError as error:
                    error.span = error.span or constraint.span
                    raise
        if self.model.disjunctions or self.factors:
            lower_logic(self.model.disjunctions, self.factors, self.lower, self.rows)
        if disjunctions := self.model.disjunctions:
            labels = list(dict.fromkeys(each.label for each in disjunctions))
            self.history.append(f"this logic became indicators and rows, with no big-M: {'; '.join(labels[:20])}")
        objective, report = self._objective()
        require_signs(self.lower, self.rows["=="], self.rows["<="])
        self.rows["<="] += self.lower.domains
        unknowns, epigraphs = self.unknowns, self.lower.epigraphs
        links = unknowns.links()
        if epigraphs:
            self.history.append(
                f"each of these got an unknown above it: {', '.join(each.label for each in epigraphs[:20])}"
            )
        if slacks := sum(map(len, unknowns.slack_rows)):
            self.history.append(f"inequalities that may fail got a nonnegative slack ({slacks})")
        if len(links):
            self.history.append(f"card became a sum of 0-1 indicators, over {len(links)} entries")
        return NormalForm(
            layout=layout,
            own=own,
            lower=unknowns["lower"].copy(),
            upper=unknowns["upper"].copy(),
            two_valued=unknowns["two_valued"].copy(),
            integer=unknowns["integer"].copy(),
            objective=objective,
            report=report,
            equalities=Affine.stack(self.rows["=="] + unknowns.definitions).merged(),
            inequalities=Affine.stack(self.rows["<="] + unknowns.slack_rows),
            quadratics=tuple(self.lower.quadratics),
            semidefinite=tuple(self.semidefinite),
            epigraphs=tuple(each for each in epigraphs if not isinstance(each.atom, atoms.Rank)),
            ranks=tuple(each for each in epigraphs if isinstance(each.atom, atoms.Rank)),
            links=links,
            outer_products={
                matrix.name: vector.name
                for matrix, vector in vectors.items()
                if isinstance(matrix, Variable) and isinstance(vector, Variable)
            },
            partial=self.lower.matrix if isinstance(self.lower, PartialLowering) else None,
            history=tuple(self.history),
        )

    def _place(self, variable: Variable) -> Array:
        _, rows, columns = variable.shape
        what = f"{variable.name}, with {variable.size:,} entries,"
        require_memory(BYTES_PER_UNKNOWN * float(variable.size), what, variable.span)
        places = packed_positions(rows) if variable.symmetric else np.arange(rows * columns)
        # The sign is needed before any constraint is read, by the curvature rules.
        least = 0.0 if any(each.label == f"{variable.name} nonneg" for each in self.model.constraints) else -np.inf
        index = self.unknowns.add(int(places.max()) + 1, least)[places].reshape((rows, columns)[: variable.axes])
        self.lower.lowered[variable] = Polynomial(Affine.of(index))
        return index

    def _objective(self) -> tuple[Quadratic, Report]:
        node, sign = self.model.objective, 1.0 if self.model.sense == "minimize" else -1.0
        if node is None:
            return Quadratic(Affine.constant(0.0)), Report()
        span, report = node.span, Report(sign)
        scale, core, shift = algebra.peel(node.original)
        if (
            (self.unknowns["two_valued"] | self.unknowns["integer"]).any()
            and sign * scale.item() > 0
            and rewrite.norm_of_affine(core)
        ):
            require_finite(bool(np.isfinite([scale, shift]).all()), span)
            node, sign, report = rewrite.squared(core, span), 1.0, Report(scale.item(), shift.item(), root=True)
            self.history.append("the objective, a 2-norm, was squared")
        try:
            function = Quadratic.of(self.lower(node) * sign)
        except LimitError as error:
            error.span = error.span or span
            raise
        require_finite(function.is_finite(), span)
        self.lower.require_pushed_down(function.linear, span)
        return function, report

    def _constraint(self, constraint: Constraint) -> None:
        if squared := rewrite.square_norm(constraint):
            self.history.append(f"both sides were squared in {constraint.span.text}")
            constraint = squared
        value = self.lower(constraint.value).merged()
        if constraint.relation == ">>" and constraint.value.is_scalar:
            self._rows(value * -1.0, "<=", constraint)
        elif constraint.relation == ">>":
            self.semidefinite.append(
                SemidefiniteRows(self._affine(value, constraint), constraint.value.shape[1], constraint.label)
            )
        elif constraint.members is not None:
            self._membership(self._affine(value, constraint), constraint.members)
        elif constraint.ends is not None:
            first, last = (np.broadcast_to(end, constraint.value.shape).ravel() for end in constraint.ends)
            self._whole_numbers(self._affine(value, constraint), first, last)
        elif self.factored and (factors := vanishing_factors(value, constraint.relation, self.unknowns)):
            self.factors.append(factors)
            self.history.append(f"one factor of each product must be zero in {constraint.span.text}")
        else:
            self._rows(value, constraint.relation, constraint)

    def _affine(self, value: Polynomial, constraint: Constraint) -> Affine:
        """The rows, with a new unknown in place of each quadratic."""
        self.lower.require_pushed_down(value.linear, constraint.span, both_ways=True)
        require_finite(value.linear.is_finite(), constraint.span)
        quadratic = value.quadratic_rows()
        if not quadratic.any():
            return value.linear
        at = np.flatnonzero(quadratic)
        standing = Affine.of(self.unknowns.add(len(at)))
        self._rows(Polynomial.total([value[at], Polynomial(-standing)]), "==", constraint)
        return (value.linear * (~quadratic).astype(float) + standing.scatter(at, len(value))).merged()

    def _rows(self, value: Polynomial, relation: str, constraint: Constraint) -> None:
        span, quadratic = constraint.span, value.quadratic_rows()
        require_finite(value.linear.is_finite(), span)
        self.lower.require_pushed_down(value.linear, span, both_ways=relation == "==")
        linear = [value.linear[np.flatnonzero(~quadratic)]]
        for row in np.flatnonzero(quadratic):
            function = Quadratic.of(value[np.array([row])])
            require_finite(function.is_finite(), span)
            if len(function.index) == 0:
                linear.append(function.expanded)
            else:
                self.lower.quadratics.append(QuadraticRow(function, relation == "==", constraint.label))
        rows = Affine.stack(linear)
        if (constant := rows.row_counts() == 0).any():
            # A row with no unknown left is dropped if it holds to rounding; otherwise it makes the model infeasible.
            excess = np.abs(rows.const) if relation == "==" else rows.const
            sizes = probe(constraint.value).size(constraint.value).ravel()
            sizes = np.concatenate([sizes[~quadratic], np.zeros(len(rows) - len(linear[0]))])
            rows = rows[np.flatnonzero(~constant | (excess > 1e-12 * sizes))]
        self.rows[relation].append(rows)

    def _whole_numbers(self, rows: Affine, first: Array, last: Array) -> None:
        unknowns, variables = self.unknowns, rows.as_variables()
        if variables is not None and unknowns["whole"][variables].all():
            self.rows["<="] += [
                (first - rows)[np.flatnonzero(first > -np.inf)],
                (rows - last)[np.flatnonzero(last < np.inf)],
            ]
            return
        if variables is None or unknowns["two_valued"][variables].any():
            variables = unknowns.add(len(rows))
            self.rows["=="].append(rows - Affine.of(variables))
        unknowns["integer"][variables] = unknowns["whole"][variables] = True
        np.maximum.at(unknowns["lower"], variables, first)
        np.minimum.at(unknowns["upper"], variables, last)

    def _membership(self, rows: Affine, members: Array) -> None:
        unknowns, variables = self.unknowns, rows.as_variables()
        fresh = variables is not None and not (unknowns["two_valued"] | unknowns["integer"])[variables].any()
        if variables is not None and not (members % 1).any():
            unknowns["whole"][variables] = True
        spacing = np.unique(np.diff(members))
        if len(members) > 2 and len(spacing) == 1:
            if not (fresh and spacing[0] == 1 and members[0] == round(members[0])):
                variables = unknowns.add(len(rows))
                self.rows["=="].append(rows - members[0] - Affine.of(variables) * float(spacing[0]))
                members = np.arange(len(members), dtype=float)
            unknowns["lower"][variables] = np.maximum(unknowns["lower"][variables], members[0])
            unknowns["upper"][variables], unknowns["integer"][variables] = members[-1], True
            return
        if len(members) == 2 and fresh and variables is not None:
            earlier = Affine.of(variables[unknowns["lower"][variables] > members[0]])
            self.rows["<="].append(-earlier)  # the only bound so far is `nonneg`
            unknowns["lower"][variables], unknowns["upper"][variables] = members
            unknowns["two_valued"][variables] = True
            return
        steps, count = members[1:] - members[0], len(rows)
        chosen, owners = (
            Affine.of(unknowns.add(count * len(steps), 0.0, 1.0, True)),
            np.repeat(np.arange(count), len(steps)),
        )
        self.rows["=="].append(rows - members[0] - (chosen * np.tile(steps, count)).scatter(owners, count))
        self.rows["<="] += [(members[0] - rows).merged(), (rows - members[-1]).merged()]
        if len(steps) > 1:
            self.rows["<="].append(chosen.scatter(owners, count) - 1.0)
