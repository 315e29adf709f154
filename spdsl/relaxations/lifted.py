"""shor, strong, minors and dd: four choices of rows on the one lifting."""

from collections.abc import Callable, Sequence

import numpy as np

from spdsl.conic.affine import Affine
from spdsl.conic.program import ConeProgram
from spdsl.relaxations import lifting
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.relaxations.lifting import Lifting
from spdsl.structures.contract import Decline

LIFT = "X stands for x * x': each quadratic is linear in X, and each linear equation is multiplied by x"
STRONG_ROWS = (
    "products of linear bounds; in a ball, sum_j X_ij^2 <= X_ii * u_i, ||X||_1 <= sum(u) and (sum_j "
    "|X_ij|)^2 <= k * X_ii * u_i"
)
TRIANGLES = "triangle inequalities on the two-valued unknowns, added as they are broken"
TRIED_ANYWAY = 30  # unknowns
PRODUCT_ENTRIES = 5.0  # for each square of the count of bounds: as many coefficients as take the time of their products
TRIANGLE_ENTRIES = 1.0  # for each cube of their count: as many coefficients as take the time that their rounds do


def _recipe(
    context: Context,
    add_rows: Callable[[Lifting], None],
    maths: Sequence[str],
    density: float,
    semidefinite: bool,
    more_entries: float = 0.0,
) -> Relaxation | Decline:
    form, found = context.form, context.survey
    side = len(lifting.lifted_unknowns(form))
    if side == 0:
        return Decline("the model has no quadratic term to lift")

    def build() -> ConeProgram:
        lifted = Lifting(context)
        add_rows(lifted)
        return lifted.finish()

    entries = found.entries + more_entries + density * side**2 + float(side) * form.equalities.count
    relaxation = Relaxation([LIFT, *maths], build, entries, found.sides + [side + 1] * semidefinite, context.unranked())
    relaxation.resolution = 1e-6  # it multiplies squares out, which leaves half the digits
    if semidefinite and side > TRIED_ANYWAY:
        relaxation.futile = lambda: _futile(context)
    relaxation.read = lambda point, request: lifting.hints(
        form, point, relaxation.program.names[_name(relaxation.program)], request
    )
    return relaxation


def _futile(context: Context) -> str | None:
    """X is then free along the flat directions, and the dual has to be singular to the last digit."""
    function, (lower, upper) = context.form.objective, context.box
    if context.form.quadratics or function.is_diagonal or not function.convex or not function.curvature.all():
        return None
    if not len(free := np.flatnonzero(np.isinf(upper - lower)[function.index])):
        return None
    scale = np.sqrt(function.curvature[free])
    if np.linalg.matrix_rank(function.hessian[np.ix_(free, free)] / np.outer(scale, scale), hermitian=True) < len(free):
        return "the objective is flat in directions that nothing limits; a ridge or a limit on a norm would mend that"
    return None


def _product_entries(context: Context) -> float:
    index = lifting.lifted_unknowns(context.form)
    return PRODUCT_ENTRIES * len(lifting.product_factors(context, index)) ** 2 if len(index) else 0.0


def _name(program: ConeProgram) -> str:
    """X, unless the model has taken that name."""
    return max((name for name in program.names if name.rstrip("_") == "X"), key=lambda name: program.names[name].min())


def shor(context: Context) -> Relaxation | Decline:
    def rows(lifted: Lifting) -> None:
        lifted.add_semidefinite()
        lifted.add_perspectives()

    return _recipe(context, rows, ["[1, x'; x, X] >> 0", "x_i^2 <= X_ii * u_i"], 1.5, semidefinite=True)


def _strong_rows(lifted: Lifting, lazy_products: bool = False) -> None:
    lifted.add_perspectives()
    lifted.add_products(lazy_products)
    lifted.add_ball_rows()


def strong(context: Context) -> Relaxation | Decline:
    def rows(lifted: Lifting) -> None:
        lifted.add_semidefinite(lazy=lifted.in_sparse_balls)
        _strong_rows(lifted, lazy_products=two_valued == lifted.side)  # the diagonal then bounds X without them
        lifted.add_triangles()

    two_valued = len(lifting.in_triangles(context.form))
    maths = ["[1, x'; x, X] >> 0", "x_i^2 <= X_ii * u_i", STRONG_ROWS, *[TRIANGLES] * (two_valued > 2)]
    return _recipe(
        context,
        rows,
        maths,
        8.0,
        semidefinite=True,
        more_entries=TRIANGLE_ENTRIES * two_valued**3 + _product_entries(context),
    )


def _minors_of(lifted: Lifting) -> tuple[Affine, Affine, Affine]:
    """For each 2 x 2 principal minor of `[1, x'; x, X]`: its diagonal entries, and the one off the diagonal."""
    side, entries = lifted.side + 1, lifted.bordered()
    i, j = np.triu_indices(side, 1)
    return entries[i * (side + 1)], entries[j * (side + 1)], entries[i * side + j]


def minors(context: Context) -> Relaxation | Decline:
    def rows(lifted: Lifting) -> None:
        first, second, between = _minors_of(lifted)
        lifted.out.squares(
            first, second, between, np.arange(len(first)), "X_ij^2 <= X_ii * X_jj", lifted.in_sparse_balls
        )
        _strong_rows(lifted)
        # The minors alone let a convex quadratic's lifted value fall below its true one, even without end.
        lifted.keep_convex_quadratics()

    return _recipe(
        context,
        rows,
        ["X_ij^2 <= X_ii * X_jj, and x_i^2 <= X_ii * u_i", STRONG_ROWS],
        9.0,
        semidefinite=False,
        more_entries=_product_entries(context),
    )


def dd(context: Context) -> Relaxation | Decline:
    def rows(lifted: Lifting) -> None:
        first, second, between = _minors_of(lifted)
        # Each unknown is measured against its own range, so that the rows mean the same in any units.
        reach = np.maximum(*(np.abs(end[lifted.index]) for end in context.linear_box))
        for ball in context.survey.balls:
            reach[np.searchsorted(lifted.index, ball.index)] = 1 / ball.scale
        reach = np.append(1.0, np.where(np.isfinite(reach) & (reach > 0), reach, 1.0))
        i, j = np.triu_indices(len(reach), 1)
        sums = first * (reach[j] / reach[i]) + second * (reach[i] / reach[j])
        lifted.out.nonneg(
            Affine.stack([lifted.diagonal, sums - between * 2.0, sums + between * 2.0]), "2 |X_ij| <= X_ii + X_jj"
        )
        lifted.add_products()
        lifted.add_ball_rows(linear_only=True)

    maths = ["2 |X_ij| <= X_ii + X_jj", "products of linear bounds; in a ball, X_ii <= u_i and ||X||_1 <= sum(u)"]
    return _recipe(context, rows, maths, 8.0, semidefinite=False, more_entries=_product_entries(context))
