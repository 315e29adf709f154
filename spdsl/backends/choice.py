"""The table of backends, and which to try for a program."""

from importlib.util import find_spec

from spdsl.backends import clarabel_backend, dense_backend, highs_backend, osqp_backend, picos_backend, scs_backend
from spdsl.backends.contract import Backend
from spdsl.base.errors import LimitError, ModelError, suggestion
from spdsl.base.limits import fits, require_memory
from spdsl.conic.program import ConeProgram

BACKENDS = {
    backend.name: backend
    for backend in (
        clarabel_backend.BACKEND,
        scs_backend.BACKEND,
        picos_backend.backend("cvxopt"),
        dense_backend.BACKEND,
    )
}
LINEAR_BACKENDS = {highs_backend.BACKEND.name: highs_backend.BACKEND}
NATIVE = "native"
SCIP = "scip"  # it gives no dual point, so it takes whole models and no relaxation
MEMORY_MARGIN = 1.3  # each backend's estimate is rough
SLOW_SECONDS = 3.0  # for one interior-point step; beyond this a first-order method goes first
SCS_SECONDS = 5e-6  # for each cube of a block's side: some thousands of its steps
LEAST_DENSE_SIDE = 15  # with smaller semidefinite blocks, Clarabel is quick anyway
CLEAR_GAIN = 0.7  # of Clarabel's time; both estimates are rough


def has_scip() -> bool:
    return find_spec("pyscipopt") is not None


def solver_names() -> list[str]:
    found = [name for name in picos_backend.installed() if name != SCIP] + [SCIP] * has_scip()
    return list(dict.fromkeys([NATIVE, *BACKENDS, *LINEAR_BACKENDS, *found]))


def named(solver: str) -> Backend:
    if backend := BACKENDS.get(solver) or LINEAR_BACKENDS.get(solver):
        return backend
    if solver == SCIP and has_scip():
        hint = "it takes a whole model, in `solve` without --relax, --top, --resume or --jobs"
        raise ModelError("scip cannot solve a relaxation: it gives no dual point to prove the bound from", hint=hint)
    if solver == SCIP:
        raise ModelError("no solver named scip is installed", hint="pip install pyscipopt")
    if solver not in picos_backend.installed():
        raise ModelError(f"no solver named {solver} is installed", hint=suggestion(solver, solver_names()))
    return osqp_backend.BACKEND if solver == "osqp" else picos_backend.backend(solver)


def preference(program: ConeProgram) -> tuple[list[str], str]:
    """The backends that take the program, in the order to try them; and the reason."""
    side = program.cones.semidefinite.max(initial=0)
    if side >= LEAST_DENSE_SIDE:
        dense, sparse = dense_backend.seconds(program), BACKENDS["clarabel"].blind_seconds(program)
        if dense < min(CLEAR_GAIN * sparse, max(SLOW_SECONDS, SCS_SECONDS * side**3)) and not BACKENDS["dense"].refusal(
            program
        ):
            return ["dense", "clarabel", "scs"], "dense normal equations suit this many unknowns and rows"
        if sparse > SLOW_SECONDS:
            return ["scs", "clarabel"], "an interior-point step would be slow at this size"
    second = "highs" if program.cones.kind == "lp" else "scs"
    able = [name for name in ("clarabel", second, "cvxopt") if not named(name).refusal(program)]
    return able, "an interior-point method is quick and accurate at this size"


def candidates(program: ConeProgram, solver: str | None) -> list[Backend]:
    """The backends to try that take it and fit in memory. One asked for by name is never swapped."""
    if solver and (reason := named(solver).refusal(program)):
        hint = "leave out --solver, or ask for a relaxation in a narrower cone, as with --relax lp"
        raise LimitError(f"{solver} cannot take this problem: {reason}", hint=hint)
    listed = [named(name) for name in ([solver] if solver else preference(program)[0])]
    if affordable := [backend for backend in listed if fits(MEMORY_MARGIN * backend.memory(program))]:
        return affordable
    frugal = min(listed, key=lambda backend: backend.memory(program))
    hint = "try --solver scs, or a cheaper relaxation" if solver and solver != "scs" else "try a cheaper relaxation"
    require_memory(MEMORY_MARGIN * frugal.memory(program), f"{frugal.name} on this problem", hint=hint)
    return [frugal]
