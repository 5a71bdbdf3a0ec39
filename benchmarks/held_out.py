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


def variational_autoencoder_step():
    """A training step of a variational autoencoder on binary images."""

    def loss(weights, images, noise):
        encoder, heads, decoder, output = weights
        mean, log_variance = jnp.split(jax.nn.silu(images @ encoder) @ heads, 2, axis=-1)
        logits = jax.nn.silu((mean + jnp.exp(log_variance / 2) * noise) @ decoder) @ output
        divergence = (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum(-1) / 2
        return (divergence + (jax.nn.softplus(logits) - images * logits).sum(-1)).mean()

    def step(images, noise, *weights):
        return descend(loss)(weights, images, noise)

    pixels, noise = host(*normal((256, 784), (256, 20)))
    weights = normal((784, 256), (256, 40), (20, 256), (256, 784), scale=0.03)
    return step, host(np.float32(pixels > 0.8), noise, *weights)


def mixture_of_experts_layer():
    """Routes each token to its two best experts."""

    def layer(tokens, router, up, down):
        scores, chosen = lax.top_k(jax.nn.softmax(tokens @ router), 2)
        gates = (jax.nn.one_hot(chosen, len(up)) * scores[..., None]).sum(1)
        hidden = jax.nn.gelu(jnp.einsum("td,edh->teh", tokens, up))
        mixed = tokens + jnp.einsum("te,teh,ehd->td", gates, hidden, down)
        return mixed * lax.rsqrt((mixed**2).mean(-1, keepdims=True) + 1e-6)

    weights = normal((128, 8), (8, 128, 128), (8, 128, 128), scale=0.1)
    return layer, host(*normal((1024, 128)), *weights)


def lennard_jones_forces():
    """The energy and forces of particles in a periodic box."""

    def energy(positions):
        gaps = positions[:, None] - positions
        squares = ((gaps - 12.0 * jnp.round(gaps / 12.0)) ** 2).sum(-1)
        is_near = (squares > 0) & (squares < 9)
        sixth = jnp.where(is_near, squares, 1.0) ** -3
        return jnp.where(is_near, 2 * (sixth**2 - sixth), 0).sum()

    lattice = 1.2 * np.indices((10, 10, 10), "float32").reshape(3, -1).T
    return jax.value_and_grad(energy), host(lattice + normal(lattice.shape, scale=0.05)[0])


def shallow_water():
    """Steps waves on a periodic grid with the Lax-Friedrichs scheme."""

    def simulate(height):
        def step(_, state):
            h, hu, hv = state
            along = jnp.stack([hu, hu**2 / h + 4.9 * h**2, hu * hv / h])
            across = jnp.stack([hv, hu * hv / h, hv**2 / h + 4.9 * h**2])
            mean = sum(jnp.roll(state, s, axis) for s in (1, -1) for axis in (1, 2)) / 4
            flux = jnp.roll(along, -1, 1) - jnp.roll(along, 1, 1)
            return mean - 0.02 * (flux + jnp.roll(across, -1, 2) - jnp.roll(across, 1, 2))

        return lax.fori_loop(0, 40, step, jnp.stack([height, 0 * height, 0 * height]))

    rows, columns = np.mgrid[-1:1:160j, -1:1:160j]
    return simulate, (np.float32(1 + np.exp(-30 * (rows**2 + columns**2))),)


def nearest_neighbours():
    """Classifies points by a vote of their ten nearest neighbours."""

    def classify(queries, points, labels):
        closeness, nearest = lax.top_k(-jnp.abs(queries[:, None] - points).sum(-1), 10)
        return (jax.nn.one_hot(labels[nearest], 5) / (1 - closeness[..., None])).sum(1)

    labels = np.random.default_rng(0).integers(5, size=4000, dtype="int32")
    return classify, host(*normal((200, 16), (4000, 16)), labels)


def matrix_factorization():
    """Factors a matrix of counts by multiplicative updates."""

    def factor(counts, left, right):
        def step(_, factors):
            left, right = factors
            right *= left.T @ (counts / (left @ right)) / left.sum(0)[:, None]
            return left * ((counts / (left @ right)) @ right.T) / right.sum(1), right

        return lax.fori_loop(0, 10, step, (left, right))

    return factor, tuple(abs(a) + 0.1 for a in host(*normal((800, 600), (800, 12), (12, 600))))


def soft_time_warping():
    """The smoothed dynamic time warping distances of pairs of series."""

    def distance(first, second):
        def row(above, costs):
            def cell(left, given):
                cost, up, diagonal = given
                value = cost - jax.nn.logsumexp(-jnp.stack([left, up, diagonal]))
                return value, value

            values = lax.scan(cell, 1e6, (costs, above[1:], above[:-1]))[1]
            return jnp.concatenate([jnp.array([1e6]), values]), None

        start = jnp.full(len(second) + 1, 1e6).at[0].set(0)
        return lax.scan(row, start, (first[:, None] - second) ** 2)[0][-1]

    return jax.vmap(distance), host(*normal((64, 80), (64, 80)))


def image_registration():
    """The gradient of the misfit between two images with respect to an affine map."""

    def misfit(affine, moving, fixed):
        grid = jnp.indices(fixed.shape, "float32")
        places = jnp.einsum("ij,jhw->ihw", affine[:, :2], grid) + affine[:, 2, None, None]
        warped = jax.scipy.ndimage.map_coordinates(moving, list(places), order=1)
        return ((warped - fixed) ** 2).mean()

    rows, columns = np.indices((512, 512), "float32") / 40
    images = np.sin(rows) * np.cos(columns), np.sin(rows + 0.2) * np.cos(columns - 0.1)
    return jax.value_and_grad(misfit), (np.float32([[1, 0.02, 1.3], [-0.02, 1, 0.6]]), *images)


def quantum_circuit():
    """The energy of a layered circuit on fourteen qubits, and its gradient."""
    qubits = 14

    def energy(angles):
        def layer(state, own):
            for qubit in range(qubits):
                cos, sin = jnp.cos(own[qubit]), jnp.sin(own[qubit])
                gate = jnp.array([[cos, -sin], [sin, cos]])
                state = jnp.einsum("ab,ibj->iaj", gate, state.reshape(2**qubit, 2, -1)).ravel()
            return state * signs, None

        basis = jnp.arange(2**qubits)
        signs = 1.0 - 2 * (lax.population_count(basis & basis >> 1) % 2)
        state = lax.scan(layer, jnp.zeros(2**qubits).at[0].set(1), angles)[0]
        return (state**2 * lax.population_count(basis)).sum()

    return jax.value_and_grad(energy), host(*normal((4, qubits)))


def epidemic_fit():
    """The gradient of a fit of many regions' epidemic curves, through a Runge-Kutta solver."""

    def misfit(rates, cases):
        def slope(state):
            infected = jnp.exp(rates[0]) * state[0] * state[1]
            return jnp.stack([-infected, infected - jnp.exp(rates[1]) * state[1]])

        def day(state, seen):
            a = slope(state)
            b = slope(state + a / 2)
            c = slope(state + b / 2)
            state += (a + 2 * b + 2 * c + slope(state + c)) / 6
            return state, ((state[1] - seen) ** 2).mean()

        return lax.scan(day, jnp.array([[0.99], [0.01]]) + 0 * rates, cases)[1].sum()

    spread, cases = host(*normal((2, 500), (300, 500), scale=0.1))
    return jax.value_and_grad(misfit), (np.float32([[-1.2], [-2.3]]) + spread, abs(cases))


ALL = (
    variational_autoencoder_step,
    mixture_of_experts_layer,
    lennard_jones_forces,
    shallow_water,
    nearest_neighbours,
    matrix_factorization,
    soft_time_warping,
    image_registration,
    quantum_circuit,
    epidemic_fit,
)

if __name__ == "__main__":
    function, arguments = globals()[sys.argv[1]]()
    jitted = jax.jit(function)
    seconds = timeit.repeat(lambda: jax.block_until_ready(jitted(*arguments)), number=1, repeat=18)
    print(statistics.median(seconds[3:]))
