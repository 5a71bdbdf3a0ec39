"""Flax: learn to balance a cart-pole with the REINFORCE policy gradient."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training import train_state

N_EPISODES, HORIZON, GAMMA = 64, 200, 0.99


class Policy(nn.Module):
    @nn.compact
    def __call__(self, obs):
        x = nn.tanh(nn.Dense(64)(obs))
        x = nn.tanh(nn.Dense(64)(x))
        return nn.Dense(2)(x)


def physics(obs, action):
    _, speed, angle, spin = obs
    push = (20.0 * action - 10.0 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    spin_rate = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
    return obs + 0.02 * jnp.array([speed, push - spin_rate * jnp.cos(angle) / 22, spin, spin_rate])


def rollout(state, key):
    def step(carry, key):
        obs, alive = carry
        action = jax.random.categorical(key, state.apply_fn(state.params, obs))
        new_obs = jnp.where(alive, physics(obs, action), obs)
        upright = (jnp.abs(new_obs[0]) < 2.4) & (jnp.abs(new_obs[2]) < 0.21)
        return (new_obs, alive & upright), (obs, action, alive.astype(jnp.float32))

    reset_key, action_key = jax.random.split(key)
    start = jax.random.uniform(reset_key, (4,), minval=-0.05, maxval=0.05)
    return jax.lax.scan(step, (start, True), jax.random.split(action_key, HORIZON))[1]


@jax.jit
def update(state, key):
    obs, actions, rewards = jax.vmap(rollout, in_axes=(None, 0))(
        state, jax.random.split(key, N_EPISODES)
    )
    discount = GAMMA ** jnp.arange(HORIZON)
    returns = jax.lax.cumsum(rewards * discount, axis=1, reverse=True) / discount
    advantages = returns - returns.mean(axis=0)

    def loss_fn(params):
        surprise = optax.softmax_cross_entropy_with_integer_labels(
            state.apply_fn(params, obs), actions
        )
        return jnp.sum(surprise * advantages * rewards) / rewards.sum()

    return state.apply_gradients(grads=jax.grad(loss_fn)(state.params)), rewards.sum(axis=1).mean()


policy = Policy()
key, init_key = jax.random.split(jax.random.key(4))
params = policy.init(init_key, jnp.zeros(4))
state = train_state.TrainState.create(apply_fn=policy.apply, params=params, tx=optax.adam(2e-3))
for iteration in range(1, 151):
    key, update_key = jax.random.split(key)
    state, length = update(state, update_key)
    if iteration % 25 == 0:
        print(f"iteration {iteration}: mean episode length {length:.1f}")
