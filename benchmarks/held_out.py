"""JAX programs that played no part in making `tune`. As a script, it times one in plain JAX."""

import statistics
import sys
import timeit

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.programs import descend, normal


def host(*arrays):
    return tuple(np.asarray(array) for array in arrays)


def graph_network_step():
    """A training step of a two-layer graph convolutional network that classifies nodes."""
    nodes, edges, classes = 5000, 40_000, 7
    random = np.random.default_rng(0)
    senders, receivers = random.integers(nodes, size=(2, edges), dtype="int32")
    labels = random.integers(classes, size=nodes, dtype="int32")

    def loss(weights, features, senders, receivers, labels):
        scale = lax.rsqrt(1 + jnp.bincount(receivers, length=nodes).astype("float32"))[:, None]

        def spread(x):
            x = scale * x
            return scale * (x + jax.ops.segment_sum(x[senders], receivers, nodes))

        logits = spread(jax.nn.relu(spread(features @ weights[0])) @ weights[1])
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def step(first, second, *batch):
        return descend(loss)((first, second), *batch)

    weights = normal((128, 64), (64, classes), scale=0.1)
    return step, host(*weights, *normal((nodes, 128)), senders, receivers, labels)


def skip_gram_step():
    """A training step of word vectors with negative sampling."""
    words, width, batch = 20_000, 100, 2048
    random = np.random.default_rng(0)
    centres, contexts = random.integers(words, size=(2, batch), dtype="int32")
    negatives = random.integers(words, size=(batch, 10), dtype="int32")

    def loss(weights, centres, contexts, negatives):
        inputs, outputs = weights
        vectors = inputs[centres]
        seen = jnp.sum(vectors * outputs[contexts], axis=-1)
        unseen = jnp.einsum("bd,bkd->bk", vectors, outputs[negatives])
        return -jax.nn.log_sigmoid(seen).sum() - jax.nn.log_sigmoid(-unseen).sum()

    def step(inputs, outputs, *batch):
        return descend(loss)((inputs, outputs), *batch)

    weights = normal((words, width), (words, width), scale=0.1)
    return step, host(*weights, centres, contexts, negatives)


def radiance_field_render():
    """Renders rays through a small neural radiance field."""

    def render(directions, first, second, last):
        depths = jnp.linspace(2.0, 6.0, 64)
        directions = directions / jnp.linalg.norm(directions, axis=-1, keepdims=True)
        points = directions[:, None] * depths[:, None] - jnp.array([0.0, 0.0, 4.0])
        angles = (points[..., None] * 2.0 ** jnp.arange(6)).reshape(*points.shape[:2], -1)
        encoded = jnp.concatenate([points, jnp.sin(angles), jnp.cos(angles)], axis=-1)
        raw = jax.nn.relu(jax.nn.relu(encoded @ first) @ second) @ last
        thickness = jax.nn.softplus(raw[..., 3]) * (depths[1] - depths[0])
        weights = -jnp.expm1(-thickness) * jnp.exp(thickness - jnp.cumsum(thickness, axis=1))
        colours = jnp.sum(weights[..., None] * jax.nn.sigmoid(raw[..., :3]), axis=1)
        return colours, weights @ depths

    return render, host(*normal((1024, 3)), *normal((39, 64), (64, 64), (64, 4), scale=0.15))


def acoustic_wave():
    """Propagates a pulse through layered ground and records it along the surface."""

    def simulate(speed, wavelet):
        courant = (speed * 0.001 / 10.0) ** 2

        def step(fields, amplitude):
            before, now = fields
            edge = jnp.pad(now, 1)
            laplacian = edge[2:, 1:-1] + edge[:-2, 1:-1] + edge[1:-1, 2:] + edge[1:-1, :-2]
            after = 2 * now - before + courant * (laplacian - 4 * now)
            after = after.at[5, 150].add(amplitude)
            return (now, after), after[2, ::4]

        rest = jnp.zeros_like(speed)
        return lax.scan(step, (rest, rest), wavelet)[1]

    speed = np.repeat([1500, 2200, 3000, 3800], 50)[:, None] * np.ones(300)
    phase = (np.pi * 15 * (0.001 * np.arange(600) - 0.08)) ** 2
    wavelet = (1 - 2 * phase) * np.exp(-phase)
    return simulate, (speed.astype("float32"), wavelet.astype("float32"))


def asian_option_greeks():
    """Prices an Asian call by Monte Carlo, with its sensitivities to the market."""

    def price(market, shocks):
        spot, rate, volatility = market
        dt = 1 / shocks.shape[1]
        returns = (rate - volatility**2 / 2) * dt + volatility * jnp.sqrt(dt) * shocks
        paths = spot * jnp.exp(jnp.cumsum(returns, axis=1))
        return jnp.exp(-rate) * jnp.maximum(paths.mean(axis=1) - 100.0, 0.0).mean()

    market = np.array([100.0, 0.03, 0.25], "float32")
    return jax.value_and_grad(price), host(market, *normal((10_000, 252)))


def bootstrap_median():
    """A bootstrap confidence interval for the difference between two medians."""

    def interval(seed, control, treated):
        def replicate(key):
            first, second = jax.random.split(key)
            a = jax.random.choice(first, control, control.shape)
            b = jax.random.choice(second, treated, treated.shape)
            return jnp.median(b) - jnp.median(a)

        differences = jax.vmap(replicate)(jax.random.split(jax.random.key(seed), 1000))
        return jnp.percentile(differences, jnp.array([2.5, 97.5])), differences.std()

    control, treated = host(*normal((200,), (180,)))
    return interval, host(np.uint32(0), np.exp(control), np.exp(treated + 0.3))


def cepstral_features():
    """Mel-frequency cepstral coefficients of a batch of sound clips."""
    window, hop, bands = 400, 160, 40

    def features(audio, filters, cosines):
        audio = audio[:, 1:] - 0.97 * audio[:, :-1]
        starts = jnp.arange(0, audio.shape[1] - window + 1, hop)
        frames = audio[:, starts[:, None] + jnp.arange(window)] * jnp.hanning(window)
        power = jnp.abs(jnp.fft.rfft(frames, 512)) ** 2
        cepstra = jnp.log(power @ filters + 1e-6) @ cosines
        return (cepstra - cepstra.mean(1, keepdims=True)) / cepstra.std(1, keepdims=True)

    corners = 700 * np.expm1(np.linspace(0, np.log1p(8000 / 700), bands + 2))
    hertz = np.fft.rfftfreq(512, 1 / 16_000)
    filters = np.stack([np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(bands)], 1)
    cosines = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(13)))
    return features, host(*normal((16, 48_000)), np.float32(filters), np.float32(cosines))


def total_variation_denoise():
    """Removes noise from an image with Chambolle's projection algorithm."""
    weight, rate = 0.2, 0.125

    def denoise(image):
        def divergence(down, across):
            return jnp.diff(down, axis=0, prepend=0.0) + jnp.diff(across, axis=1, prepend=0.0)

        def step(_, dual):
            u = divergence(*dual) - image / weight
            down = jnp.diff(u, axis=0, append=u[-1:])
            across = jnp.diff(u, axis=1, append=u[:, -1:])
            norm = 1 + rate * jnp.sqrt(down**2 + across**2)
            return (dual[0] + rate * down) / norm, (dual[1] + rate * across) / norm

        zero = jnp.zeros_like(image)
        return image - weight * divergence(*lax.fori_loop(0, 50, step, (zero, zero)))

    rows, columns = np.mgrid[:512, :512]
    board = ((rows // 64 + columns // 64) % 2).astype("float32")
    return denoise, host(board + normal(board.shape, scale=0.2)[0])


def savings_value_iteration():
    """Solves a household's savings problem under uncertain income by value iteration."""

    def solve(assets, income, transition):
        consumption = 1.02 * assets[:, None, None] + income[:, None] - assets
        utility = jnp.where(consumption > 0, jnp.log(jnp.maximum(consumption, 1e-10)), -1e10)

        def improve(state):
            value, _, count = state
            updated = jnp.max(utility + 0.95 * transition @ value.T, axis=-1)
            return updated, jnp.abs(updated - value).max(), count + 1

        start = jnp.zeros(utility.shape[:2]), jnp.inf, 0
        return lax.while_loop(lambda s: (s[1] > 1e-4) & (s[2] < 1000), improve, start)[0]

    levels = np.linspace(-0.6, 0.6, 7, dtype="float32")
    transition = np.exp(-((levels - 0.9 * levels[:, None]) ** 2) / 0.05)
    transition /= transition.sum(axis=1, keepdims=True)
    return solve, (np.linspace(0, 20, 250, dtype="float32"), np.exp(levels), transition)


def randomized_svd():
    """The leading singular values of a matrix, and the error of its low-rank approximation."""
    rank = 20

    def decompose(matrix, probes):
        basis = jnp.linalg.qr(matrix @ probes)[0]
        for _ in range(3):
            basis = jnp.linalg.qr(matrix.T @ basis)[0]
            basis = jnp.linalg.qr(matrix @ basis)[0]
        left, values, right = jnp.linalg.svd(basis.T @ matrix, full_matrices=False)
        approximation = (basis @ left[:, :rank] * values[:rank]) @ right[:rank]
        return values[:rank], jnp.linalg.norm(matrix - approximation) / jnp.linalg.norm(matrix)

    left, right, probes = host(*normal((3000, 60), (60, 1000), (1000, rank + 10)))
    return decompose, ((left * 0.9 ** np.arange(60, dtype="float32")) @ right, probes)


ALL = (
    graph_network_step,
    skip_gram_step,
    radiance_field_render,
    acoustic_wave,
    asian_option_greeks,
    bootstrap_median,
    cepstral_features,
    total_variation_denoise,
    savings_value_iteration,
    randomized_svd,
)

if __name__ == "__main__":
    function, arguments = globals()[sys.argv[1]]()
    jitted = jax.jit(function)
    seconds = timeit.repeat(lambda: jax.block_until_ready(jitted(*arguments)), number=1, repeat=18)
    print(statistics.median(seconds[3:]))
