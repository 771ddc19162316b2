"""Pricing, risk and factor models. A panel has a row for each day and a column for each asset."""

from .layers import normal_cdf, standardised
from .program import Kind, program


@program(Kind.ARITHMETIC, *["f32 ~24000000 +"] * 4, gradients=3, aim_us=300)
def black_scholes(o, s, k, t):
    d = (o.log(s / k) + 0.065 * t) / (0.3 * o.sqrt(t))
    return s * normal_cdf(o, d) - k * o.exp(-0.02 * t) * normal_cdf(o, d - 0.3 * o.sqrt(t))


@program(Kind.ARITHMETIC, *["f32 ~15000001 +"] * 3)
def nelson_siegel_price(o, level, slope, decay):
    """Of a bond with six yearly coupons."""
    price = 0.0
    for year in range(1, 7):
        fading = o.exp(-year * decay)
        loading = (1 - fading) / (year * decay)
        rate = 0.05 * level - 0.02 * slope * loading + 0.01 * (loading - fading)
        price = price + (104.0 if year == 6 else 4.0) * o.exp(-year * rate)
    return price


@program(Kind.WINDOWS, "f32 ~5040 ~7001")
def rolling_volatility(o, returns):
    days = returns.shape[0] - 20
    window = [returns[i : i + days] for i in range(21)]
    mean = sum(window) / 21
    return o.sqrt(sum((r - mean) ** 2 for r in window) * (252 / 20))


@program(Kind.COLUMNS, "f32 ~7560 ~5003")
def winsorised_scores(o, panel):
    return standardised(o, o.clip(standardised(o, panel, 0), -2.5, 2.5), 0)


@program(Kind.COLUMNS, "f32 ~6300 ~4500", "f32 ~6300", "f32 ~4500", gradients=1)
def idiosyncratic_risk(o, panel, market):
    excess, factor = panel - o.mean(panel, 0), (market - o.mean(market, 0))[:, None]
    beta = o.sum(excess * factor, 0) / o.sum(factor * factor, 0)
    return o.sqrt(o.mean((excess - beta * factor) ** 2, 0))


@program(Kind.TWO_AXES, "f32 ~6100 ~5900")
def two_way_demean(o, panel):
    return panel - o.mean(panel, 0, True) - o.mean(panel, 1, True) + o.mean(panel, (0, 1), True)


@program(Kind.STRIDED, "f32 ~600001 +", "f32 63 ~600001", "f32 ~600001", gradients=1)
def asian_option(o, volatility, shocks):
    steps = volatility * shocks / 252**0.5 + (0.03 - volatility**2 / 2) / 252
    average = o.mean(100 * o.exp(o.cumsum(steps, 0)), 0)
    return o.log(1 + o.exp(0.2 * (average - 100))) / 0.2


@program(Kind.MATVEC, "f32 ~2750", "f32 ~25000 ~2750", "f32 1", gradients=1)
def downside_risk(o, logits, scenarios):
    losses = o.clip(-(scenarios @ o.softmax(logits, 0)), 0.0, None)
    return o.sqrt(o.mean(losses * losses, 0, True))


@program(Kind.GATHER, "f32 ~3100 121", "f32 ~3100 ~6500 +", "f32 ~3100 ~6500 +")
def discount_cash_flows(o, curves, times, amounts):
    """Each scenario's curve is interpolated at the times of its payments."""
    place = 100 * times
    knot = o.cast(place, "int32")
    left, right = o.along(curves, knot, 1), o.along(curves, knot + 1, 1)
    rate = 0.03 + 0.01 * (left + (place - o.floor(place)) * (right - left))
    return amounts * o.exp(-25 * rate * times)
