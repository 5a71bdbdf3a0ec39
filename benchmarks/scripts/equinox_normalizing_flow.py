"""Equinox: fit a RealNVP normalizing flow to the two-moons density."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax


class Flow(eqx.Module):
    conditioners: list[eqx.nn.MLP]

    def __init__(self, n_layers, key):
        self.conditioners = [
            eqx.nn.MLP(1, 2, 64, 2, key=k) for k in jax.random.split(key, n_layers)
        ]

    def log_prob(self, x):
        log_det = 0.0
        for net in self.conditioners:
            shift, raw_scale = net(x[:1])
            log_scale = jnp.tanh(raw_scale)
            x = jnp.stack([x[1] * jnp.exp(log_scale) + shift, x[0]])
            log_det += log_scale
        return jax.scipy.stats.norm.logpdf(x).sum() + log_det


def two_moons(rng, n):
    angle, side = rng.uniform(0, np.pi, n), rng.choice([-1, 1], (n, 1))
    points = side * np.stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25], axis=1)
    return (points + rng.normal(0, 0.08, (n, 2))).astype(np.float32)


def loss_fn(model, batch):
    return -jax.vmap(model.log_prob)(batch).mean()


rng = np.random.default_rng(0)
model = Flow(6, jax.random.key(0))
optimizer = optax.adam(1e-3)
opt_state = optimizer.init(eqx.filter(model, eqx.is_array))


@eqx.filter_jit
def train_step(model, opt_state, batch):
    loss, grads = eqx.filter_value_and_grad(loss_fn)(model, batch)
    updates, opt_state = optimizer.update(grads, opt_state)
    return eqx.apply_updates(model, updates), opt_state, loss


for step in range(1, 1001):
    model, opt_state, loss = train_step(model, opt_state, two_moons(rng, 256))
    if step % 250 == 0:
        print(f"step {step}: loss {loss:.3f}")
print(f"test negative log-likelihood: {loss_fn(model, two_moons(rng, 2000)):.3f}")
