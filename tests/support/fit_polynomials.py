"""Writes `lowering/maths/coefficients.py`.

Each polynomial has the least worst weighted error, by Lawson's reweighted least squares. The
coefficients are rounded from the lowest up, and the rest are fitted again after each.
"""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np
from mpmath import atan, atanh, erf, erfc, exp, expm1, log, log1p, sin, sqrt, tan
from numpy.polynomial import chebyshev, polynomial

mp.mp.prec = 200
HALF_LN2 = 0.3467


def odd_series(f, end, degrees):
    """`f(r) = r + r**3 * p(r**2)`."""
    return (
        lambda z: (f(sqrt(z)) / sqrt(z) - 1) / z,
        lambda z: z * sqrt(z) / f(sqrt(z)),
        (0, end**2),
        degrees,
        (),
    )


def erf_spacing(x):
    """About an ulp of erf(x), relative to 2**-24."""
    return min(erf(x) * 1.5, 1)


# The function, the weight of its error, the interval, the degrees, the fixed first coefficients.
FITS = {
    "exp": (exp, lambda r: exp(-r), (-HALF_LN2, HALF_LN2), {"f32": 5, "f64": 11}, (1,)),
    "expm1": (
        lambda r: (expm1(r) - r) / r**2,
        lambda r: r**2 / expm1(r),
        (-HALF_LN2, HALF_LN2),
        {"f32": 4, "f64": 10},
        (),
    ),
    "tanh": (
        lambda r: expm1(2 * r) / (2 * r),
        lambda r: 2 * r / expm1(2 * r),
        (-HALF_LN2 / 2, HALF_LN2 / 2),
        {"f32": 5, "f64": 11},
        (1,),
    ),
    "erf": (
        lambda x: 8 * (1 - erfc(x) ** 0.125) / x - 1,
        lambda x: x * erfc(x) ** 0.875 / erf_spacing(x),
        (0, 4),
        {"f32": 7},
        (),
    ),
    "erf ": (
        lambda z: erf(sqrt(z)) / sqrt(z) - 1,
        lambda z: sqrt(z) / erf(sqrt(z)),
        (0, 1),
        {"f64": 11},
        (),
    ),
    "log_erfc": (lambda t: log(erfc(t + 2)), lambda t: erfc(t + 2), (-1, 4), {"f64": 16}, ()),
    "log": (
        lambda f: (log1p(f) - f) / f**2,
        lambda f: f**2 / log1p(f),
        (-0.293, 0.4143),
        {"f32": 7, "f64": 19},
        (),
    ),
    "long_log": (
        lambda z: (2 * atanh(sqrt(z) / 2) / sqrt(z) - 1 - z / 12) / z**2,
        lambda z: z**2,
        (0, 0.1178),
        {"f32": 2, "f64": 7},
        (),
    ),
    "sin": odd_series(sin, 1.578, {"f32": 3, "f64": 7}),
    "tan": odd_series(tan, 0.79, {"f32": 5, "f64": 13}),
    "atan": odd_series(atan, 1, {"f32": 7, "f64": 19}),
}


def minimax(basis, target):
    """The combination of the columns of `basis` whose largest distance from `target` is least."""
    emphasis = np.ones(len(target))
    for _ in range(100):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=1e-18)[0]
        emphasis *= abs(basis @ solution - target) + 1e-300
        emphasis = emphasis / emphasis.max() + 1e-12
    return solution


def fit(function, weight, interval, degree, fixed, dtype):
    """The coefficients, lowest first, and their worst weighted error."""
    low, high = map(mp.mpf, interval)
    nodes = chebyshev.chebpts1(500)
    x = (nodes * (high - low) + high + low) / 2
    exact, weights = (np.array([f(at) for at in x]) for f in (function, weight))
    unit = polynomial.Polynomial([-(high + low) / (high - low), 2 / (high - low)])
    found = np.array([mp.mpf(c) for c in [*fixed, *[0] * (degree + 1 - len(fixed))]])

    def errors():
        return ((exact - polynomial.polyval(x, found)) * weights).astype(float)

    for n in range(len(fixed), degree + 1):
        basis = chebyshev.chebvander(nodes, degree - n) * (x**n * weights).astype(float)[:, None]
        for _ in range(2):  # The solver works in f64, so it is asked again about what is left.
            series = np.array([mp.mpf(c) for c in minimax(basis, errors())])
            change = polynomial.Polynomial(chebyshev.cheb2poly(series))(unit).coef
            found[n : n + len(change)] += change
        found[n] = mp.mpf(float(dtype(float(found[n]))))
    return [dtype(float(c)) for c in found], abs(errors()).max()


def main():
    lines = ['"""Written by `tests/support/fit_polynomials.py`."""', "", "# fmt: off"]
    lines.append("POLYNOMIALS: dict[tuple[str, str], tuple[float, ...]] = {")
    for name, (function, weight, interval, degrees, fixed) in FITS.items():
        for key, degree in degrees.items():
            dtype = {"f32": np.float32, "f64": np.float64}[key]
            found, error = fit(function, weight, interval, degree, fixed, dtype)
            lines.append(f'    ("{name.strip()}", "{key}"): (  # Error {error:.1e}')
            lines += [*wrapped(found, 8), "    ),"]
    lines += ["}", '"""Coefficients by function and element type, lowest first."""', ""]
    with mp.workprec(1400):
        digits = [f"0x{int(2 ** (24 * n) / mp.pi) % 2**24:06X}" for n in range(1, 49)]
    lines += ["INVERSE_PI_DIGITS = (", *wrapped(digits, 4), ")", '"""1/pi in base 2**24."""', ""]
    lines += ["# fmt: on", f'LN2_DIGITS = "{mp.nstr(log(2), 40)}"', ""]
    (Path(__file__).parents[2] / "lowering/maths/coefficients.py").write_text("\n".join(lines))


def wrapped(values, indent):
    text = " ".join(f"{value!s}," for value in values)
    return textwrap.wrap(
        text,
        100,
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )


if __name__ == "__main__":
    main()
