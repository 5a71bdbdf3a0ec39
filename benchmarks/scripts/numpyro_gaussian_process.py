"""NumPyro: sample the hyperparameters of a Gaussian process and predict held-out soil moisture."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

rng = np.random.default_rng(1)
sites = rng.uniform(0, 5, size=(80, 2))
moisture = np.sin(1.3 * sites[:, 0]) * np.cos(0.7 * sites[:, 1]) + 0.15 * rng.normal(size=80)
x_train, x_test = sites[:50], sites[50:]
y_train, y_test = moisture[:50], moisture[50:]


@jax.jit
def kernel(a, b, amplitude, length):
    scaled = (a[:, None, :] - b[None, :, :]) / length
    return amplitude**2 * jnp.exp(-0.5 * jnp.sum(scaled**2, axis=-1))


def model(x, y=None):
    amplitude = numpyro.sample("amplitude", dist.HalfNormal(2.0))
    length = numpyro.sample("length", dist.LogNormal(0.0, 1.0).expand([2]).to_event(1))
    noise = numpyro.sample("noise", dist.HalfNormal(0.5))
    cov = kernel(x, x, amplitude, length) + (noise**2 + 1e-5) * jnp.eye(len(x))
    numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(len(x)), cov), obs=y)


@jax.jit
def predict(draw):
    amplitude, length = draw["amplitude"], draw["length"]
    cov = kernel(x_train, x_train, amplitude, length) + draw["noise"] ** 2 * jnp.eye(len(x_train))
    return kernel(x_test, x_train, amplitude, length) @ jnp.linalg.solve(cov, y_train)


mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=500, progress_bar=False)
mcmc.run(jax.random.key(0), x_train, y_train)
mcmc.print_summary()
prediction = jax.vmap(predict)(mcmc.get_samples()).mean(axis=0)
print(f"test RMSE: {jnp.sqrt(jnp.mean((prediction - y_test) ** 2)):.3f}")
