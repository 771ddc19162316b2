"""Random index expressions, each with its meaning in Python."""

import numpy as np


class Overflow(Exception):
    """An array was read out of range."""


def element(array, index):
    if not all(0 <= i < size for i, size in zip(index, array.shape, strict=True)):
        raise Overflow
    return array[tuple(index)]


def wrap(value):
    return (int(value) + 2**63) % 2**64 - 2**63


def quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# By precedence, from the loosest. Operands come as functions, since some are not evaluated.
LEVELS = [
    {"||": lambda a, b: bool(a()) or bool(b())},
    {"&&": lambda a, b: bool(a()) and bool(b())},
    {"|": lambda a, b: a() | b()},
    {"^": lambda a, b: a() ^ b()},
    {"&": lambda a, b: a() & b()},
    {"==": lambda a, b: a() == b(), "!=": lambda a, b: a() != b()},
    {
        "<": lambda a, b: a() < b(),
        "<=": lambda a, b: a() <= b(),
        ">": lambda a, b: a() > b(),
        ">=": lambda a, b: a() >= b(),
    },
    {
        "<<": lambda a, b: a() << (b() if 0 <= b() < 64 else 64),
        ">>": lambda a, b: a() >> (b() if 0 <= b() < 64 else 64),
    },
    {"+": lambda a, b: a() + b(), "-": lambda a, b: a() - b()},
    {
        "*": lambda a, b: a() * b(),
        "/": lambda a, b: quotient(a(), b()),
        "%": lambda a, b: (a() - quotient(a(), b()) * b()) * (b() != 0),
    },
]
PREFIXES = {"-": lambda a: -a, "+": lambda a: a, "~": lambda a: ~a, "!": lambda a: a == 0}
NUMBERS = [0, 1, 1, 2, 2, 3, 4, 5, 7, 31, 64, 2**31 - 1, 2**31, 2**47, 2**62, 2**63 - 1]


def expression(rng, depth, names, extras=(), least=-1):
    """Text, and a function of a dict with `names`. It has only the brackets that C needs."""

    def inner(level=-1):
        return expression(rng, depth - 1, names, extras, level)

    kind = rng.choice(["prefix", "choice", "call", "extra"] + ["infix"] * 8) if depth else "leaf"
    if kind == "infix":
        level = rng.choice([*range(len(LEVELS)), 8, 8, 8, 9, 9, 9])
        symbol, f = rng.choice(list(LEVELS[level].items()))
        (left, a), (right, b) = inner(level), inner(level + 1)
        text = f"{left} {symbol} {right}"
        return (
            f"({text})" if level < least else text,
            lambda at: wrap(f(lambda: a(at), lambda: b(at))),
        )
    if kind == "prefix":
        (symbol, f), (text, a) = rng.choice(list(PREFIXES.items())), inner(len(LEVELS))
        return symbol + text, lambda at: wrap(f(a(at)))
    if kind == "choice":
        (test, c), (left, a), (right, b) = inner(0), inner(), inner()
        text = f"{test} ? {left} : {right}"
        return f"({text})" if least >= 0 else text, lambda at: a(at) if c(at) else b(at)
    if kind == "call":
        name, f, count = rng.choice([("min", min, 2), ("std::max", max, 2), ("abs", abs, 1)])
    elif kind == "extra" and extras:
        number = rng.randrange(len(extras))
        name, f, count = f"@e{number}", lambda *i: element(extras[number], i), extras[number].ndim
    elif names and rng.random() < 0.6:
        name = rng.choice(names)
        return name, lambda at: at[name]
    else:
        value = rng.choice(NUMBERS if rng.random() < 0.2 else NUMBERS[:9])
        return rng.choice([str, str, hex])(value), lambda at: value
    parts = [inner() for _ in range(count)]
    return (
        f"{name}({', '.join(text for text, _ in parts)})",
        lambda at: wrap(f(*(part(at) for _, part in parts))),
    )


def names_at(place, x_shape, y_shape):
    """What the names stand for at a place in `y`."""
    names = {f"i{d}": i for d, i in enumerate(place)}
    for array, shape in (("x", x_shape), ("y", y_shape)):
        for d, size in enumerate(shape):
            names[f"{array}shape{d}"] = size
            names[f"{array}stride{d}"] = int(np.prod(shape[d + 1 :]))
    return names


def pairs(x_shape, y_shape, indexes, conditions=()):
    """(The place in y, that in x) for each element of y that does not overflow."""
    for place in np.ndindex(y_shape):
        at = names_at(place, x_shape, y_shape)
        try:
            index = tuple(f(at) for f in indexes)
            element(np.empty(x_shape, bool), index)
            if not any(f(at) for f in conditions):
                yield place, index
        except Overflow:
            continue
