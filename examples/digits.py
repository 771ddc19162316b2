"""A small graph network that labels handwritten digits.

Each image is a node, joined to its nearest neighbours. The network sees every image but only the
training labels. The data is scikit-learn's copy of the UCI "Optical Recognition of Handwritten
Digits" set (Alpaydin and Kaynak, 1998).
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph
from tqdm import trange

import varjit as vj

NEIGHBOURS, WIDTH, STREAMS, LAYERS = 5, 32, 4, 2
STEPS, RATE, MOMENTUM = 100, 0.05, 0.9

Weights = dict[str, vj.Var]


def neighbour_graph(images: np.ndarray) -> vj.sparse.CSR:
    """The sparse matrix that averages each image's neighbours."""
    m = kneighbors_graph(images, NEIGHBOURS, include_self=True) / NEIGHBOURS
    return vj.sparse.CSR((m.data.astype(np.float32), m.indices, m.indptr), shape=m.shape)


def initial_weights() -> Weights:
    shapes = {"embed": (64, STREAMS * WIDTH), "classify": (STREAMS * WIDTH, 10)}
    for layer in range(LAYERS):
        shapes |= {f"dense{layer}": (WIDTH, WIDTH), f"mix{layer}": (STREAMS, STREAMS)}
    return {
        name: vj.random.normal(shape, std=shape[0] ** -0.5, requires_grad=True)
        for name, shape in shapes.items()
    }


def network(weights: Weights, pixels: vj.Var, graph: vj.sparse.CSR) -> vj.Var:
    """Log-probabilities of the ten digits."""
    streams = (pixels @ weights["embed"]).reshape(-1, STREAMS, WIDTH)
    for layer in range(LAYERS):
        message = vj.tanh(graph @ vj.rms_norm(streams[:, layer]) @ weights[f"dense{layer}"])
        # Sinkhorn makes rows and columns sum to 1, so mixing neither grows nor shrinks the streams.
        mix = vj.sinkhorn(weights[f"mix{layer}"])
        streams = (mix[:, :, None] * streams[:, None]).sum(2) + message[:, None]
    return vj.log_softmax(vj.rms_norm(streams.reshape(len(pixels), -1)) @ weights["classify"])


def main() -> None:
    images, digits = load_digits(return_X_y=True)
    graph = neighbour_graph(images)
    pixels, labels = vj.asarray(images / 16, "float32"), vj.asarray(digits)
    is_training = np.random.default_rng(0).random(len(digits)) < 0.7
    targets = (labels[:, None] == vj.arange(10)) & is_training[:, None]
    weights = initial_weights()

    def loss_of(weights: Weights) -> vj.Var:
        return -(network(weights, pixels, graph) * targets).sum() / is_training.sum()

    velocity = {name: vj.zeros_like(w) for name, w in weights.items()}
    vj.eval(weights, velocity, targets)
    for _ in (bar := trange(STEPS, desc="training")):
        loss = loss_of(weights)
        for name, gradient in vj.grad(loss, weights).items():
            velocity[name] = MOMENTUM * velocity[name] + gradient
            weights[name] -= RATE * velocity[name]
        vj.eval(loss, weights, velocity)  # nothing ran until here, so the whole step is fused
        bar.set_postfix(loss=f"{loss:.3f}")

    held_out = np.flatnonzero(~is_training)
    scores = network(weights, pixels, graph)[held_out]
    right = scores.argmax(1) == labels[held_out]
    most_confident_first = np.argsort(-scores.max(1).numpy(), kind="stable")
    curve = (vj.cumsum(right[most_confident_first]) / vj.arange(1, len(held_out) + 1)).numpy()
    print(f"held-out accuracy: {curve[-1]:.1%} of {len(held_out)} images")
    for share in (0.5, 0.9, 0.97):
        print(f"  the most confident {share:.0%}: {curve[int(share * len(curve))]:.1%}")

    check = vj.gradcheck(lambda mix: loss_of(weights | {"mix1": mix}), [weights["mix1"]])
    print(f"gradient check: {check}")
    stats = vj.stats()
    print(f"kernels: {stats['compiles']} compiled, {stats['disk_hits']} found in the cache")


if __name__ == "__main__":
    main()
