"""Flax: label the communities of a graph from a few known nodes with a graph convolutional network."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training import train_state

rng = np.random.default_rng(2)
n_nodes, n_classes, n_features, n_labelled = 3000, 7, 256, 210
labels = rng.integers(n_classes, size=n_nodes)
edge_probability = np.where(labels[:, None] == labels[None, :], 0.015, 0.0008)
links = np.triu(rng.random((n_nodes, n_nodes)) < edge_probability, k=1)
senders, receivers = np.nonzero(links | links.T | np.eye(n_nodes, dtype=bool))
degree = np.bincount(receivers)
weights = 1 / np.sqrt(degree[senders] * degree[receivers])
features = 0.1 * rng.normal(size=(n_classes, n_features))[labels] + rng.normal(
    size=(n_nodes, n_features)
)
graph = jax.tree.map(jnp.asarray, (features, senders, receivers, weights))


class GCN(nn.Module):
    hidden: int = 64

    @nn.compact
    def __call__(self, graph, train):
        x, senders, receivers, weights = graph

        def propagate(h):
            return jax.ops.segment_sum(
                h[senders] * weights[:, None], receivers, num_segments=len(h)
            )

        x = nn.relu(propagate(nn.Dense(self.hidden)(x)))
        x = nn.Dropout(0.5, deterministic=not train)(x)
        return propagate(nn.Dense(n_classes)(x))


@jax.jit
def train_step(state, graph, key):
    def loss_fn(params):
        dropout_key = jax.random.fold_in(key, state.step)
        logits = state.apply_fn(
            {"params": params}, graph, train=True, rngs={"dropout": dropout_key}
        )
        return optax.softmax_cross_entropy_with_integer_labels(
            logits[:n_labelled], labels[:n_labelled]
        ).mean()

    loss, grads = jax.value_and_grad(loss_fn)(state.params)
    return state.apply_gradients(grads=grads), loss


model = GCN()
init_key, train_key = jax.random.split(jax.random.key(0))
params = model.init(init_key, graph, train=False)["params"]
state = train_state.TrainState.create(
    apply_fn=model.apply, params=params, tx=optax.adamw(5e-3, weight_decay=5e-4)
)
for epoch in range(1, 201):
    state, loss = train_step(state, graph, train_key)
    if epoch % 50 == 0:
        print(f"epoch {epoch}: loss {loss:.4f}")
predicted = model.apply({"params": state.params}, graph, train=False).argmax(axis=1)
print(f"accuracy on unlabelled nodes: {(predicted == labels)[n_labelled:].mean():.3f}")
