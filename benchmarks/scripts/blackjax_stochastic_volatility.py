"""BlackJAX: infer the latent volatility of a year of daily returns with NUTS."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

rng = np.random.default_rng(3)
n_days = 250
true_h = np.full(n_days, -1.0)
for t in range(1, n_days):
    true_h[t] = -1.0 + 0.95 * (true_h[t - 1] + 1.0) + 0.25 * rng.normal()
returns = jnp.asarray(np.exp(true_h / 2) * rng.normal(size=n_days))


def log_variance(params):
    phi, sigma = jax.nn.sigmoid(params["logit_phi"]), jnp.exp(params["log_sigma"])

    def step(h, shock):
        h = phi * h + sigma * shock
        return h, h

    _, path = jax.lax.scan(step, 0.0, params["shocks"])
    return params["mu"] + path


def logdensity(params):
    prior = (
        stats.norm.logpdf(params["mu"], 0.0, 2.0)
        + stats.norm.logpdf(params["logit_phi"], 2.5, 1.0)
        + stats.norm.logpdf(params["log_sigma"], -1.5, 0.7)
        + stats.norm.logpdf(params["shocks"]).sum()
    )
    return prior + stats.norm.logpdf(returns, 0.0, jnp.exp(log_variance(params) / 2)).sum()


warmup_key, sample_key = jax.random.split(jax.random.key(0))
start = {"mu": 0.0, "logit_phi": 2.0, "log_sigma": -1.5, "shocks": jnp.zeros(n_days)}
warmup = blackjax.window_adaptation(blackjax.nuts, logdensity, target_acceptance_rate=0.9)
(state, parameters), _ = warmup.run(warmup_key, start, num_steps=500)
nuts = blackjax.nuts(logdensity, **parameters)


def one_step(state, key):
    state, info = nuts.step(key, state)
    return state, (state.position, info.is_divergent)


_, (draws, divergent) = jax.lax.scan(one_step, state, jax.random.split(sample_key, 1000))
mean_h = jax.vmap(log_variance)(draws).mean(axis=0)
print(f"mu: {draws['mu'].mean():.3f}")
print(f"phi: {jax.nn.sigmoid(draws['logit_phi']).mean():.3f}")
print(f"sigma: {jnp.exp(draws['log_sigma']).mean():.3f}")
print(f"correlation with the true path: {np.corrcoef(mean_h, true_h)[0, 1]:.3f}")
print(f"divergences: {divergent.sum()}")
