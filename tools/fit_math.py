"""Fits the polynomials of codegen/loop/vector_math.cpp, and prints them as C++.

Each is a weighted least-squares fit on Chebyshev nodes, which is close to minimax. The weight
turns the polynomial's error into the relative error of the function that it is part of.
"""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[float], float]


def fit(name: str, target: Function, weight: Function, low: float, high: float, size: int) -> None:
    """Prints `size` coefficients, highest power first."""
    nodes = low + (high - low) * (1 + np.polynomial.chebyshev.chebpts1(400)) / 2
    values, weights = ([function(x) for x in nodes] for function in (target, weight))
    coefficients = np.polyfit(nodes, values, size - 1, w=weights)
    print(f"constexpr double {name}[] = {{{', '.join(f'{c:.9e}' for c in coefficients)}}};")


def odd_tail(function: Function) -> Function:
    """P, where function(x) = x + x * P(x * x)."""
    return lambda square: function(math.sqrt(square)) / math.sqrt(square) - 1


def main() -> None:
    half = math.log(2) / 2
    fit("kExp", lambda r: (math.expm1(r) - r) / r**2, lambda r: r * r / math.exp(r), -half, half, 5)
    fit("kLog", lambda f: (math.log1p(f) - f) / f**2, abs, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 9)
    fit("kTanh", lambda s: odd_tail(math.tanh)(s) / s, abs, 0, 0.625**2, 5)
    fit("kErfNear", odd_tail(math.erf), lambda _: 1, 0, 1, 7)
    fit("kErfFar", lambda x: math.log(math.erfc(x + 1)), lambda x: math.erfc(x + 1), 0, 3, 7)
    fit("kExp2", lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, -0.5, 0.5, 6)
    fit("kErfc", lambda x: math.log2(math.erfc(x)) / x, lambda x: x * math.erfc(x), 0, 4, 8)


if __name__ == "__main__":
    main()
