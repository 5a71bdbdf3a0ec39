"""A small JAX training script that knows nothing of xlaflags.

It fits a diagonal recurrent network to sine waves, and prints the time of one step.
"""

import statistics
import time

import jax
import jax.numpy as jnp

BATCH, LENGTH, WIDTH, STEPS = 8, 1024, 16, 200


def predict(weights, waves):
    def cell(state, sample):
        state = jnp.tanh(state * weights["recurrent"] + sample[:, None] * weights["input"])
        return state, state

    return jax.lax.scan(cell, jnp.zeros((BATCH, WIDTH)), waves)[1] @ weights["output"]


def loss(weights, waves):
    return jnp.mean((predict(weights, waves[:-1]) - waves[1:]) ** 2)


@jax.jit
def train_step(weights, waves):
    value, gradients = jax.value_and_grad(loss)(weights, waves)
    return jax.tree.map(
        lambda weight, gradient: weight - 0.05 * gradient, weights, gradients
    ), value


def main():
    keys = jax.random.split(jax.random.key(0), 4)
    shapes = {"recurrent": (WIDTH,), "input": (WIDTH,), "output": (WIDTH,)}
    weights = {
        name: 0.2 * jax.random.normal(key, shape)
        for key, (name, shape) in zip(keys, shapes.items(), strict=False)
    }
    waves = jnp.sin(
        0.1 * jnp.arange(LENGTH + 1)[:, None] + 6 * jax.random.uniform(keys[3], (BATCH,))
    )
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        weights, value = jax.block_until_ready(train_step(weights, waves))
        seconds.append(time.perf_counter() - start)
    print(f"loss {value:.4f}, {1e6 * statistics.median(seconds):.0f} us a step")


if __name__ == "__main__":
    main()
