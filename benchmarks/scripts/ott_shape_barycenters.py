"""OTT: morph a ring into a cross through Wasserstein barycenters on a pixel grid."""

import jax
import jax.numpy as jnp
import numpy as np
from ott.geometry import grid
from ott.problems.linear import barycenter_problem
from ott.solvers.linear import discrete_barycenter

size = 64
x, y = np.meshgrid(np.linspace(0, 1, size), np.linspace(0, 1, size), indexing="ij")
ring = np.abs(np.hypot(x - 0.35, y - 0.35) - 0.2) < 0.05
dx, dy = np.abs(x - 0.65), np.abs(y - 0.65)
cross = (np.minimum(dx, dy) < 0.06) & (np.maximum(dx, dy) < 0.25)
shapes = jnp.asarray(np.stack([ring.ravel(), cross.ravel()]) + 1e-6)
shapes /= shapes.sum(axis=1, keepdims=True)

geom = grid.Grid(grid_size=(size, size), epsilon=1e-3)
solver = discrete_barycenter.FixedBarycenter(threshold=1e-3)


@jax.jit
def interpolate(t):
    problem = barycenter_problem.FixedBarycenterProblem(geom, shapes, weights=jnp.array([1 - t, t]))
    return solver(problem).histogram.reshape(size, size)


for t in np.linspace(0.1, 0.9, 9):
    image = interpolate(t)
    centre = (image * x).sum(), (image * y).sum()
    entropy = jax.scipy.special.entr(image).sum()
    print(
        f"t = {t:.1f}: mass {image.sum():.3f}, centre ({centre[0]:.3f}, {centre[1]:.3f}), entropy {entropy:.3f}"
    )
