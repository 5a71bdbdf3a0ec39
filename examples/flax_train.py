"""Trains a small Flax model with Optax, and shows where one step spends its time.

pip install flax optax
python examples/flax_train.py --xla_hlo_profile
python examples/flax_train.py --xla_dump_to=dump    # holds train_step and nothing else
"""

import argparse

import flax.linen as nn
import jax
import optax

import xlaflags

CLASSES = 10


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, images):
        for features in (16, 32):
            images = nn.relu(nn.LayerNorm()(nn.Conv(features, (3, 3), strides=2)(images)))
        return nn.Dense(CLASSES)(images.mean((1, 2)))


model, optimizer = Classifier(), optax.adam(1e-2)


@jax.jit
def train_step(weights, state, images, labels):
    def loss(weights):
        logits = model.apply(weights, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    value, gradients = jax.value_and_grad(loss)(weights)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(weights, updates), state, value


@xlaflags.isolated()
def set_up():
    """These helper computations do not get the flags that are under test."""
    keys = jax.random.split(jax.random.key(0), 3)
    labels = jax.random.randint(keys[0], (32,), 0, CLASSES)
    images = jax.random.normal(keys[1], (32, 28, 28, 1)) + labels[:, None, None, None] / 4
    weights = jax.jit(model.init)(keys[2], images)
    return weights, jax.jit(optimizer.init)(weights), images, labels


def main():
    options, rest = xlaflags.parse_known_args()
    xlaflags.configure(options)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args(rest).steps

    weights, state, images, labels = set_up()
    for _ in range(steps):
        weights, state, value = train_step(weights, state, images, labels)
    print(f"loss {float(value):.3f}")


if __name__ == "__main__":
    main()
