"""How the min-card bound falls as the ball grows. Prints the table in docs/relaxations.md."""

from pathlib import Path

import numpy as np

import spdsl

MODEL = Path(__file__).parents[1] / "problems/min_card_ball.spd"
SYSTEMS, ROWS, COLUMNS, NONZEROS = 10, 10, 20, 4


def table():
    random, systems = np.random.default_rng(0), []
    for _ in range(SYSTEMS):
        matrix, planted = random.normal(size=(ROWS, COLUMNS)), random.choice([-1.0, 1.0], NONZEROS)
        systems.append({"A": matrix, "b": matrix[:, :NONZEROS] @ planted})
    yield "| sigma / norm of the planted x | Optimum | `perspective` and `boolean` | `l1` | Rounded bound / optimum |"
    yield "|--:|--:|--:|--:|--:|"
    for times in (1.001, 1.1, 1.5, 2, 5, 100, 1e6):
        models = [spdsl.load(MODEL, {**system, "sigma": times * NONZEROS**0.5}) for system in systems]
        optimum = np.mean([model.solve().objective for model in models])
        tight, loose = ([model.solve(recipe) for model in models] for recipe in ("perspective", "l1"))
        bounds = [f"{np.mean([each.relaxation_bound for each in found]):.2g}" for found in (tight, loose)]
        share = np.mean([each.bound for each in tight]) / optimum
        yield f"| {times:,.10g} | {optimum:.2g} | {bounds[0]} | {bounds[1]} | {share:.0%} |"


if __name__ == "__main__":
    print("\n".join(table()))
