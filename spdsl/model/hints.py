"""What to write in place of a name that the language lacks."""

from collections.abc import Iterable

from spdsl.base.errors import suggestion

# Other languages' functions.
ELSEWHERE = {
    "norm": "write ||x||_2, ||x||_1, ||x||_inf, ||X||_F or ||X||_*",
    "norm1": "write ||x||_1",
    "norm2": "write ||x||_2",
    "norm_inf": "write ||x||_inf",
    **dict.fromkeys(("norm_nuc", "normnuc", "nuclear", "nuclear_norm"), "write ||X||_*"),
    **dict.fromkeys(("nnz", "count_nonzero"), "write card(x)"),
    **dict.fromkeys(("round", "floor", "ceil", "int"), "declare an unknown `integer`, and bound it on both sides"),
    "quad_form": "write x' * P * x",
    "square": "write x^2, or x.^2 for a vector",
    **dict.fromkeys(("pow", "power"), "write x^p, or x.^p for a vector"),
    "inv_pos": "write x.^-1",
    "dot": "write a' * b",
    "multiply": "write a .* b",
    "transpose": "write A'",
    "maximum": "write max(a, b)",
    "minimum": "write min(a, b)",
    "tr": "write trace(X)",
    "tr_inv": "write trace(inv(X))",
    "ln": "write log(x)",
    "log1p": "write log(1 + x)",
    "log2": "write log(x) / log(2)",
    "log10": "write log(x) / log(10)",
    "expm1": "write exp(x) - 1",
    "softplus": "write logistic(x)",
    **dict.fromkeys(("sigmoid", "expit"), "it is not convex; its logarithm is -logistic(-x)"),
    "logit": "write log(p) - log(1 - p); the loss of logistic regression is logistic(e)",
    "entr": "write entropy(x)",
    **dict.fromkeys(("rel_entr", "kl_div"), "for data q, write x .* log(x / q)"),
    "sum_smallest": "write -sum_largest(-x, k)",
    "sinh": "write (exp(x) - exp(-x)) / 2",
    "cosh": "write (exp(x) + exp(-x)) / 2",
    "tan": "write sin(x) / cos(x)",
    **dict.fromkeys(("avg", "average"), "write mean(x)"),
    **dict.fromkeys(("size", "length", "len"), "name the dimensions where it is declared, as in param A[m, n]"),
}
# Functions in their own right, which only look like slips for ours.
DISTINCT = frozenset(
    {
        *("sign", "sinc", "asin", "acos", "arcsin", "arccos", "expm", "logm", "sqrtm", "pinv", "median", "cumprod"),
        *("cummax", "cummin", "argmax", "argmin", "cond", "conv", "range", "rand", "sort", "vech"),
    }
)
CONSTANTS = {"pi": "write let pi = 3.141592653589793", "e": "for e^x write exp(x)"}


def function_hint(name: str, functions: Iterable[str]) -> str | None:
    if name.lower() in ELSEWHERE:
        return ELSEWHERE[name.lower()]
    return None if name.lower() in DISTINCT else _slip(name, functions)


def name_hint(name: str, declared: Iterable[str]) -> str | None:
    return _slip(name, declared) or CONSTANTS.get(name) or suggestion(name, declared)


def _slip(name: str, choices: Iterable[str]) -> str | None:
    """A near miss, but no list of unrelated names."""
    hint = suggestion(name, choices)
    return hint if hint and hint.endswith("?") else None
