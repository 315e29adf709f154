"""The table of backends, and which to try for a program."""

from spdsl.backends import clarabel_backend, dense_backend, picos_backend, scs_backend
from spdsl.backends.contract import Backend
from spdsl.base.errors import ModelError, suggestion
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
NATIVE = "native"
MEMORY_MARGIN = 1.3
SLOW_SECONDS = 3.0


def solver_names() -> list[str]:
    return list(dict.fromkeys([NATIVE, *BACKENDS, *picos_backend.installed()]))


def named(solver: str) -> Backend:
    if solver in BACKENDS:
        return BACKENDS[solver]
    if solver not in picos_backend.installed():
        raise ModelError(f"no solver named {solver} is installed", hint=suggestion(solver, solver_names()))
    return picos_backend.backend(solver)


def preference(program: ConeProgram) -> tuple[list[str], str]:
    """Backends in the order to try them, and the reason."""
    side = program.cones.semidefinite.max(initial=0)
    if side >= 15:
        dense, sparse = dense_backend.seconds(program), BACKENDS["clarabel"].blind_seconds(program)
        if dense < min(0.7 * sparse, SLOW_SECONDS):
            return ["dense", "clarabel", "scs"], "dense normal equations suit this many unknowns and rows"
        if sparse > SLOW_SECONDS:
            return ["scs", "clarabel"], "an interior-point step would be slow at this size"
    return ["clarabel", "scs", "cvxopt"], "an interior-point method is quick and accurate at this size"


def candidates(program: ConeProgram, solver: str | None) -> list[Backend]:
    """The backends to try that fit in memory. One asked for by name is never swapped."""
    listed = [named(name) for name in ([solver] if solver else preference(program)[0])]
    if affordable := [backend for backend in listed if fits(MEMORY_MARGIN * backend.memory(program))]:
        return affordable
    frugal = min(listed, key=lambda backend: backend.memory(program))
    hint = "try --solver scs, or a cheaper relaxation" if solver and solver != "scs" else "try a cheaper relaxation"
    require_memory(MEMORY_MARGIN * frugal.memory(program), f"{frugal.name} on this problem", hint=hint)
    return [frugal]
