"""Steps of solvers for partial differential equations."""

from .program import Kind, program

D2Q9 = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
D2Q9_WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4


@program(Kind.STENCIL, "f32 ~322 ~322 ~322")
def heat_3d(o, u):
    centre = u[1:-1, 1:-1, 1:-1]
    around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    around = around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
    return o.put(u, (slice(1, -1),) * 3, centre + 0.1 * (around - 6 * centre))


@program(Kind.STENCIL, "f32 ~3500 ~4100", "f32 ~3500 ~4100", gradients=1)
def cahn_hilliard(o, c):
    def laplacian(u):
        return o.roll(u, 1, 0) + o.roll(u, -1, 0) + o.roll(u, 1, 1) + o.roll(u, -1, 1) - 4 * u

    return c + 0.01 * laplacian(c**3 - c - 0.5 * laplacian(c))


@program(Kind.PIECES, "f32 9 ~1500 ~2700 +")
def lattice_boltzmann(o, f):
    density = o.sum(f, 0)
    ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / density
    uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / density
    streamed = []
    for i, (cx, cy) in enumerate(D2Q9):
        cu = cx * ux + cy * uy
        shape = 1 + 3 * cu + 4.5 * cu * cu - 1.5 * (ux * ux + uy * uy)
        collided = f[i] + 1.2 * (D2Q9_WEIGHTS[i] * density * shape - f[i])
        streamed.append(o.roll(collided, (cy, cx), (0, 1)))
    return o.stack(streamed, 0)


@program(Kind.MATVEC, *["f32 ~13000001"] * 3, "f32 ~13000001 +")
def conjugate_gradient(o, x, r, p, diagonal):
    ap = (2 + diagonal) * p - o.pad(p[1:], [(0, 1)]) - o.pad(p[:-1], [(1, 0)])
    alpha = (r @ r) / (p @ ap)
    residual = r - alpha * ap
    return x + alpha * p, residual, residual + (residual @ residual) / (r @ r) * p


@program(Kind.UPDATE, "f32 ~5002 ~7002")
def periodic_halo(o, u):
    u = o.put_(u, 0, u[-2])
    u = o.put_(u, -1, u[1])
    u = o.put_(u, (slice(None), 0), u[:, -2])
    return o.put_(u, (slice(None), -1), u[:, 1])


@program(Kind.INTERLEAVING, "f32 ~2501 ~3001", "f32 ~5002:2 ~6002:2")
def prolongation(o, coarse, fine):
    """Multigrid's correction, on a periodic grid."""
    h, w = coarse.shape
    rows = o.stack([coarse, (coarse + o.roll(coarse, -1, 0)) / 2], 1).reshape(2 * h, w)
    return fine + o.stack([rows, (rows + o.roll(rows, -1, 1)) / 2], 2).reshape(2 * h, 2 * w)


@program(Kind.GATHER, *["f32 ~3300 ~4500"] * 3)
def advection(o, q, u, v):
    """Semi-Lagrangian: each cell looks back along the flow."""
    h, w = q.shape
    y = o.clip(o.cast(o.arange(h), "float32")[:, None] - 1.5 * v, 0.0, h - 1.01)
    x = o.clip(o.cast(o.arange(w), "float32") - 1.5 * u, 0.0, w - 1.01)
    i, j = o.cast(y, "int32"), o.cast(x, "int32")
    a, b = y - o.floor(y), x - o.floor(x)
    top = (1 - b) * q[i, j] + b * q[i, j + 1]
    return (1 - a) * top + a * ((1 - b) * q[i + 1, j] + b * q[i + 1, j + 1])


@program(Kind.TINY, "f32 ~1900000 4 3", "f32 ~1900000 3 3", "f32 ~1900000", gradients=1)
def elastic_energy(o, corners, inverse_rest):
    """Of tetrahedra, after St Venant and Kirchhoff."""
    deformation = (corners[:, 1:] - corners[:, :1]).mT @ inverse_rest
    stretch = deformation.mT @ deformation
    trace = stretch[:, 0, 0] + stretch[:, 1, 1] + stretch[:, 2, 2]
    return 0.25 * (o.sum(stretch * stretch, (1, 2)) - 2 * trace + 3) + 0.1 * (trace - 3) ** 2


@program(Kind.MIXING, "f32 ~310000 5 5 5", "f32 5 5")
def spectral_divergence(o, u, derivative):
    """Of spectral elements, with five points a side."""
    along_x = o.einsum("il,eljk->eijk", derivative, u)
    along_y = o.einsum("jl,eilk->eijk", derivative, u)
    return along_x + along_y + u @ derivative.mT
