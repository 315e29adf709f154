"""Blocks of a model that share no unknown. The optimum is the sum of theirs, where a search would take the product."""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array, Matrix, group_maxima
from spdsl.base.clock import check_time
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic

MOST_BLOCKS = 32  # each is as long as the whole form, so more are bundled, and each bundle is split in its turn


@dataclass(frozen=True, eq=False)
class IndependentBlock:
    members: Array  # a mask
    form: NormalForm  # in the same unknowns, with those of the other blocks held at zero


def independent_blocks(form: NormalForm) -> list[IndependentBlock]:
    """None, unless at least two have a choice to make."""
    rows, is_choice = form.inequalities, form.mask(form.choices)
    if len(form.choices) < 2 or form.ranks or form.ranked or form.report.root:
        return []
    if len(rows) and rows.without(~is_choice).merged().row_counts().max() == len(form.choices):
        return []  # one budget ties them all, as it mostly does
    components = _components(form)
    with_choices = np.unique(components[form.choices])
    if len(with_choices) < 2:
        return []
    count = min(len(with_choices), MOST_BLOCKS)
    bundles = np.zeros(components.max() + 1, dtype=np.intp)  # what has no choice joins the first
    bundles[with_choices] = np.arange(len(with_choices)) % count
    return [_block(form, bundles[components], number) for number in range(count)]


def _components(form: NormalForm) -> Array:
    """For each unknown, a label that it shares with all that any term or constraint ties it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def together(*parts: Array) -> Affine:
        return Affine.of(np.concatenate(parts)).sum()

    function, links = form.objective, form.links
    rows = [form.equalities, form.inequalities, Affine.of(links.variable) + Affine.of(links.indicator)]
    rows += [] if function.factor is None else [_ties(function.factor, function.index)]
    rows += [together(row.function.index, row.function.linear.cols) for row in form.quadratics]
    rows += [together(each.entries.variables) for each in form.semidefinite]
    for each in form.epigraphs:
        tied = _pattern(each.argument).scatter(each.atom.groups, each.atom.count) + Affine.of(each.output)
        rows.append(tied if each.atom.domain == "everywhere" else tied.sum())
    ties = Affine.stack(rows).without(form.lower == form.upper)
    if function.matrix is not None:
        products = _ties(function.matrix, function.index)
        ties = Affine.stack([ties, products + Affine.of(function.index[: len(products)])])
    side = form.size + len(ties)
    graph = coo_array((np.ones(len(ties.cols)), (ties.cols, form.size + ties.rows)), shape=(side, side))
    return connected_components(graph, directed=False)[1][: form.size]


def _ties(matrix: Matrix, index: Array) -> Affine:
    """The rows of a matrix; or only its first, if that ties all its columns."""
    is_full = isinstance(matrix, np.ndarray) and matrix[:1].all()
    return _pattern(Affine.from_matrix(matrix[:1] if is_full else matrix, index))


def _pattern(rows: Affine) -> Affine:
    """With each coefficient 1, so that no tie cancels when rows are added, as a balanced design's columns would."""
    return Affine(rows.rows, rows.cols, np.ones(len(rows.cols)), rows.const)


def _block(form: NormalForm, labels: Array, number: int) -> IndependentBlock:
    check_time()
    members, fixed = labels == number, form.lower == form.upper
    kept, links = members | fixed, form.links
    ends = np.array([links.variable, links.indicator])

    def owners(rows: Affine) -> Array:
        free = rows.without(fixed)
        return group_maxima(free.rows, labels[free.cols].astype(float), len(rows), 0.0) == number

    def own(rows: Affine) -> Affine:
        return rows[np.flatnonzero(owners(rows))]

    def holds(*parts: Array) -> bool:
        return bool(owners(Affine.of(np.concatenate(parts)).sum())[0])

    epigraphs = tuple(each for each in form.epigraphs if members[each.output].any())
    # An atom is kept whole. Its values in other blocks are then constants that nothing uses.
    idle = ~kept & form.mask(np.concatenate([labels[:0], *(each.output for each in epigraphs)]))
    return IndependentBlock(
        members,
        replace(
            form,
            lower=np.where(kept, form.lower, np.where(idle, -np.inf, 0.0)),
            upper=np.where(kept, form.upper, np.where(idle, np.inf, 0.0)),
            two_valued=form.two_valued & kept,
            integer=form.integer & kept,
            objective=_own_terms(form.objective, members, owners(form.objective.residuals), with_constant=not number),
            equalities=own(form.equalities),
            inequalities=own(form.inequalities),
            quadratics=tuple(row for row in form.quadratics if holds(row.function.index, row.function.linear.cols)),
            semidefinite=tuple(each for each in form.semidefinite if holds(each.entries.cols)),
            epigraphs=epigraphs,
            links=links.only(kept[ends].all(axis=0) & members[ends].any(axis=0)),
            slacks=form.slacks[members[form.slacks]],
        ),
    )


def _own_terms(function: Quadratic, members: Array, squares: Array, with_constant: bool) -> Quadratic:
    linear = function.linear.without(~members).with_const(function.linear.const * with_constant)
    residuals, is_member = function.residuals[np.flatnonzero(squares)], members[function.index]
    used = is_member | np.isin(function.index, residuals.variables)
    index, matrix = function.index[used], function.matrix
    if matrix is not None:
        matrix = Affine.from_matrix(matrix, function.index)[np.flatnonzero(used)].without(~members)
        matrix = matrix.matrix(index) if matrix.count else None
    return Quadratic(
        linear=linear,
        index=index,
        diagonal=(function.diagonal * is_member)[used],
        factor=residuals.matrix(index) if len(residuals) else None,
        offset=residuals.const,
        weights=function.weights[squares],
        matrix=matrix,
    )
