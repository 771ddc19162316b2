"""Tests of a kernel's IR and schedule."""


def matches(kernel, expected):
    """Whether the kernel's schedule has each of the `expected` values.

    A value may be a function that tests it. "load" and "store" name an access that some load or
    store must have. "ir" and "instance" give a part of those texts.
    """
    schedule = kernel.schedule

    def holds(key, value):
        if key in ("load", "store"):
            return value in dict(schedule.get(key + "s", ())).values()
        if key in ("ir", "instance"):
            return value in (kernel.ir if key == "ir" else schedule.get(key, ""))
        return key in schedule and (
            value(schedule[key]) if callable(value) else schedule[key] == value
        )

    return all(holds(key, value) for key, value in expected.items())
