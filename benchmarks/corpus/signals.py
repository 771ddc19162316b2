"""Audio, radio and tracking."""

from .layers import standardised
from .program import F32, Kind, program


@program(Kind.WINDOWS, "f32 ~75 ~441000", "f32 15")
def fir_filter(o, x, taps):
    length, past = x.shape[1], o.pad(x, [(0, 0), (14, 0)])
    return sum(taps[i] * past[:, 14 - i : 14 - i + length] for i in range(15))


@program(Kind.POOLING, "f32 ~45 ~300000:200", "f32 400 +", "f32 ~45 ~1500 400", gradients=1)
def windowed_frames(o, x, window):
    """Frames of 400 samples, every 200."""
    hops = o.pad(x, [(0, 0), (100, 100)]).reshape(x.shape[0], -1, 200)
    return o.cat([hops[:, :-1], hops[:, 1:]], -1) * window


@program(Kind.LAYOUT, "i16 ~19 ~480001 6 <32768", "f32 6 +")
def planar_audio(o, pcm, gains):
    channels = o.permute(o.cast(pcm, F32) / 32768.0 * gains, (0, 2, 1))
    return channels.reshape(-1, pcm.shape[1])


@program(Kind.SLICES, "f32 ~130 ~176400:4", "f32 ~130 ~176400:4", gradients=1)
def haar_transform(o, x):
    details = []
    for _ in range(2):
        even, odd = x[:, 0::2], x[:, 1::2]
        x = (even + odd) * 0.70710678
        details = [(even - odd) * 0.70710678, *details]
    return o.cat([x, *details], 1)


@program(Kind.UPDATE, "f32 ~48 ~960000:480", "i64 1 <~960000:480", "f32 ~48 480")
def ring_buffer_write(o, ring, head, block):
    return o.put_(ring, (slice(None), (head + o.arange(480)) % ring.shape[1]), block)


@program(Kind.STRIDED, "f32 ~1300 301 80 +")
def normalised_log_mel(o, energies):
    return standardised(o, o.log(energies), 1)


@program(Kind.TINY, "f32 ~1700000 4", "f32 ~1700000 4 4", "f32 4 4", "f32 4 4 +")
def kalman_predict(o, state, covariance, motion, noise):
    return state @ motion.mT, motion @ covariance @ motion.mT + noise


@program(Kind.MIXING, "f32 ~7 ~257 ~2001 6 2", "f32 ~257 6 2")
def beamformer(o, spectra, weights):
    """Sums six microphones. The last axis has the real and imaginary parts."""

    def mixed(i, j):
        return o.einsum("bftm,fm->bft", spectra[..., i], weights[..., j])

    return o.stack([mixed(0, 0) + mixed(1, 1), mixed(1, 0) - mixed(0, 1)], -1)
