"""JAX programs of different kinds. Each gives a function and its arguments.

They played no part in choosing the flags that `tune` searches.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def normal(*shapes, scale=1.0):
    random = np.random.default_rng(0)
    return [jnp.asarray(scale * random.standard_normal(shape), "float32") for shape in shapes]


def descend(loss):
    def step(weights, *batch):
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, *batch))

    return step


def mlp_step():
    def loss(weights, x, y):
        for layer in weights[:-1]:
            x = jax.nn.gelu(x @ layer)
        return -jnp.mean(jax.nn.log_softmax(x @ weights[-1]) * jax.nn.softmax(y))

    weights = normal((784, 512), (512, 512), (512, 10), scale=0.04)
    return descend(loss), (weights, *normal((256, 784), (256, 10)))


def transformer_block():
    def block(weights, x):
        normed = jax.nn.standardize(x)
        q, k, v = jnp.split((normed @ weights[0]).reshape(4, 128, 12, 32), 3, axis=2)
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ weights[1]
        return x + jax.nn.gelu(jax.nn.standardize(x) @ weights[2]) @ weights[3]

    weights = normal((128, 384), (128, 128), (128, 512), (512, 128), scale=0.08)
    return block, (weights, *normal((4, 128, 128)))


def convolution_step():
    def loss(kernels, x):
        for kernel in kernels:
            layout = ("NHWC", "HWIO", "NHWC")
            x = lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=layout)
            x = jax.nn.relu(jax.nn.standardize(x))
        return jnp.mean(x**2)

    kernels = normal((3, 3, 3, 16), (3, 3, 16, 32), (3, 3, 32, 64), scale=0.1)
    return descend(loss), (kernels, *normal((16, 32, 32, 3)))


def kalman_filter():
    def filtered(move, observations):
        def step(carry, seen):
            mean, spread = move @ carry[0], move @ carry[1] @ move.T + 0.1 * jnp.eye(4)
            gain = spread[:, 0] / (spread[0, 0] + 1)
            mean += gain * (seen - mean[0])
            return (mean, spread - jnp.outer(gain, spread[0])), mean

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)[1]

    return filtered, (*normal((4, 4), scale=0.3), *normal(5000))


def heat_equation():
    def diffuse(field):
        def step(_, u):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            return u.at[1:-1, 1:-1].add(0.2 * (around - 4 * u[1:-1, 1:-1]))

        return lax.fori_loop(0, 100, step, field)

    return diffuse, normal((192, 192))


def n_body():
    def pull(positions):
        apart = positions[None] - positions[:, None]
        return jnp.sum(apart * (jnp.sum(apart**2, -1, keepdims=True) + 0.1) ** -1.5, 1)

    return pull, normal((1024, 3))


def metropolis_chains():
    def sample(start):
        def step(x, key):
            move, accept = jax.random.split(key)
            proposed = x + 0.5 * jax.random.normal(move, x.shape)
            gain = 0.5 * jnp.sum(x**2 - proposed**2, -1, keepdims=True)
            return jnp.where(jnp.log(jax.random.uniform(accept, gain.shape)) < gain, proposed, x), x

        return lax.scan(step, start, jax.random.split(jax.random.key(0), 500))[1]

    return sample, normal((8, 4))


def graph_network():
    def propagate(nodes, weight, senders, receivers):
        for _ in range(3):
            messages = jax.ops.segment_sum(nodes[senders], receivers, len(nodes))
            nodes = jnp.tanh(messages @ weight)
        return nodes

    edges = jnp.asarray(np.random.default_rng(0).integers(0, 4096, (2, 32768)), "int32")
    return propagate, (*normal((4096, 32)), *normal((32, 32), scale=0.05), *edges)


ALL = (
    mlp_step,
    transformer_block,
    convolution_step,
    kalman_filter,
    heat_equation,
    n_body,
    metropolis_chains,
    graph_network,
)
