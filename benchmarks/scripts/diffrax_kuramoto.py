"""Diffrax: find the coupling at which a random network of Kuramoto oscillators synchronises."""

import diffrax
import jax
import jax.numpy as jnp

n = 200
graph_key, frequency_key, phase_key = jax.random.split(jax.random.key(7), 3)
upper = jnp.triu(jax.random.bernoulli(graph_key, 0.1, (n, n)), k=1)
adjacency = (upper | upper.T).astype(jnp.float32)
mean_degree = adjacency.sum() / n
frequencies = jax.random.normal(frequency_key, (n,))
initial_phases = jax.random.uniform(phase_key, (n,), maxval=2 * jnp.pi)


def vector_field(t, phases, coupling):
    pull = jnp.sum(adjacency * jnp.sin(phases[None, :] - phases[:, None]), axis=1)
    return frequencies + coupling * pull / mean_degree


@jax.jit
def coherence(coupling):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(vector_field),
        diffrax.Tsit5(),
        t0=0.0,
        t1=100.0,
        dt0=0.05,
        y0=initial_phases,
        args=coupling,
        saveat=diffrax.SaveAt(ts=jnp.linspace(50.0, 100.0, 200)),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
    )
    order = jnp.abs(jnp.exp(1j * solution.ys).mean(axis=1))
    return order.mean(), solution.stats["num_steps"]


couplings = jnp.linspace(0.0, 4.0, 11)
orders, steps = jax.vmap(coherence)(couplings)
for coupling, order, count in zip(couplings, orders, steps, strict=True):
    print(f"K = {coupling:.1f}: r = {order:.3f} ({count} steps)")
print(f"first coupling with r > 0.5: {couplings[jnp.argmax(orders > 0.5)]:.1f}")
