"""Measurements as a Markdown table."""

import statistics

from measure import Row

NEIGHBOUR_MARGIN = 1.15  # over the listed size's target


def heading(names: list[str]) -> str:
    columns = ["floor", *names, "over floor", "lead", "target"]
    return f"| workload | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}"


def lead(row: Row) -> float | None:
    """How many times as fast as the fastest peer."""
    peers = [us for name, us in row.us.items() if name != "varjit"]
    return min(peers) / row.us["varjit"] if peers else None


def _time(us: float) -> str:
    return f"{us:.1f}" if us < 100 else f"{us:.0f}"


def line(row: Row, names: list[str]) -> str:
    ours, ahead = row.us["varjit"], lead(row)
    target = ""
    if row.over_floor:
        target = f"{row.over_floor:g}× floor{', met' * (ours <= row.over_floor * row.floor_us)}"
    elif row.over_torch:
        met = ours <= row.over_torch * row.us.get("PyTorch", 0)
        target = f"{row.over_torch:g}× PyTorch{', met' * met}"
    elif row.lead:
        target = f"{row.lead:g}× lead{', met' * ((ahead or 0) >= row.lead)}"
    cells = [
        row.name,
        "" if row.lead else _time(row.floor_us),
        *(_time(row.us[n]) if n in row.us else "failed" * (n in row.failures) for n in names),
        "" if row.lead else f"{ours / row.floor_us:.2f}",
        f"{ahead:.2f}" if ahead else "",
        target,
    ]
    return f"| {' | '.join(cells)} |"


def summary(rows: list[Row], names: list[str]) -> str:
    lines = [f"{row.name}, {name}: {why}" for row in rows for name, why in row.failures.items()]
    if leads := [ahead for row in rows if (ahead := lead(row))]:
        lines.append(
            f"Lead over the fastest peer, geometric mean: {statistics.geometric_mean(leads):.2f}"
        )
    for name in names:
        if times := [row.first_call_s[name] for row in rows if name in row.first_call_s]:
            median = statistics.median(times)
            lines.append(f"First call, {name}: median {median:.2f} s, longest {max(times):.1f} s")
    return "\n".join(lines)


NEIGHBOURS_HEADING = (
    "Time over floor. A star marks one that is more than 15% above the target.\n\n"
    "| workload | target | listed size | 3/4 | odd |\n|---|--:|--:|--:|--:|"
)


def is_near_target(row: Row) -> bool:
    limit = NEIGHBOUR_MARGIN * (row.over_floor or 0) * row.floor_us
    return "varjit" in row.us and row.us["varjit"] <= limit


def neighbours_line(rows: list[Row]) -> str:
    """Of a workload at its listed size, and then its neighbours."""
    cells = [
        f"{row.us['varjit'] / row.floor_us:.2f}{'' if is_near_target(row) else '*'}"
        if "varjit" in row.us
        else "failed"
        for row in rows
    ]
    return f"| {rows[0].name} | {rows[0].over_floor:g} | {' | '.join(cells)} |"
