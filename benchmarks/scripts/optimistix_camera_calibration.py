"""Optimistix: calibrate a camera from views of a chessboard with Levenberg-Marquardt."""

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(5)
n_views = 40
gx, gy = np.meshgrid(np.linspace(-0.2, 0.2, 11), np.linspace(-0.14, 0.14, 8))
board = jnp.asarray(np.stack([gx.ravel(), gy.ravel(), np.zeros(gx.size)], axis=1))


def project(camera, rotation, shift):
    angle = jnp.linalg.norm(rotation)
    axis = rotation / angle
    along = jnp.outer(board @ axis, axis)
    points = (
        along + (board - along) * jnp.cos(angle) + jnp.cross(axis, board) * jnp.sin(angle) + shift
    )
    xy = points[:, :2] / points[:, 2:]
    r2 = jnp.sum(xy**2, axis=1, keepdims=True)
    k1, k2 = camera["distortion"]
    return camera["focal"] * xy * (1 + k1 * r2 + k2 * r2**2) + camera["centre"]


def residuals(params, corners):
    return jax.vmap(project, in_axes=(None, 0, 0))(*params) - corners


true_camera = {
    "focal": jnp.array([920.0, 915.0]),
    "centre": jnp.array([652.0, 351.0]),
    "distortion": jnp.array([-0.25, 0.08]),
}
rotations = rng.normal(0, 0.35, (n_views, 3))
shifts = rng.normal([0, 0, 0.8], 0.08, (n_views, 3))
corners = jax.vmap(project, in_axes=(None, 0, 0))(true_camera, rotations, shifts)
corners += rng.normal(0, 0.3, corners.shape)

guess = (
    {"focal": jnp.full(2, 800.0), "centre": jnp.array([640.0, 360.0]), "distortion": jnp.zeros(2)},
    jnp.asarray(rotations + rng.normal(0, 0.1, rotations.shape)),
    jnp.tile(jnp.array([0.0, 0.0, 1.0]), (n_views, 1)),
)
solver = optx.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
solution = optx.least_squares(residuals, solver, guess, args=corners)
for name, value in solution.value[0].items():
    print(f"{name}: {np.round(np.asarray(value), 3)}")
print(f"reprojection RMS: {jnp.sqrt(jnp.mean(residuals(solution.value, corners) ** 2)):.3f} px")
print(f"steps: {solution.stats['num_steps']}")
