"""The shipped training tasks in JAX with optax, as `jit` of `scan`. Needs the `bench` extra.

Each loss takes the torch module's weights by their names, so that both can be compared.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

POINTS = 10


def _normed(x, axes):
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def _cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def words(w, statistics, batch, key):
    x = w["embed.weight"][batch[:, :-1]] + w["pos_embed.weight"]
    for block in range(2):
        own = {name.split(".", 2)[-1][:-7]: v for name, v in w.items() if f".{block}." in name[:9]}
        heads = (_normed(x, -1) * own["norm1"] @ own["attn.qkv"].T).reshape(*x.shape[:2], 2, -1)
        mixed = jax.nn.dot_product_attention(*jnp.split(heads, 3, -1), is_causal=True)
        x += mixed.reshape(x.shape) @ own["attn.proj"].T
        hidden = jax.nn.gelu(_normed(x, -1) * own["norm2"] @ own["mlp.0"].T, approximate=False)
        x += hidden @ own["mlp.2"].T
    logits = _normed(x, -1) * w["norm.weight"] @ w["lm_head.weight"].T
    return _cross_entropy(logits, batch[:, 1:]), statistics


def fashion(w, statistics, batch, key):
    """Without a key it is in eval mode."""
    x, after = batch[0].transpose(0, 2, 3, 1), dict(statistics)
    for block, stride in enumerate((2, 2, 1)):
        kernel, layout = w[f"{block}.0.weight"], ("NHWC", "OIHW", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, [stride] * 2, [(1, 1)] * 2, None, None, layout)
        names = f"{block}.1.running_mean", f"{block}.1.running_var"
        mean, variance = (statistics[name] for name in names)
        if key is not None:
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            for name, value in zip(names, (mean, variance), strict=True):
                after[name] = 0.9 * statistics[name] + 0.1 * value
        x = (x - mean) * jax.lax.rsqrt(variance + 1e-5)
        x = jax.nn.relu(x * w[f"{block}.1.weight"] + w[f"{block}.1.bias"])
    x = x.mean((1, 2))
    if key is not None:
        x *= jax.random.bernoulli(key, 0.9, x.shape) / 0.9
    return _cross_entropy(x @ w["6.weight"].T + w["6.bias"], batch[1]), after


def autoencoder(w, statistics, batch, key):
    x = batch
    for half in range(2):
        for layer in (0, 2, 4, 6):
            x = x @ w[f"{half}.{layer}.weight"].T + w[f"{half}.{layer}.bias"]
            x = jnp.tanh(x) if layer < 6 else x
    return jnp.square(x - batch).sum(1).mean(), statistics


def training(task, name, optimizer, lr, steps):
    """Return a compiled run, once its loss has been found to be the task's."""
    loss, module = globals()[name], task.model()
    weights, statistics = (
        {name: jnp.asarray(x.detach().numpy()) for name, x in named}
        for named in (module.named_parameters(), module.named_buffers())
    )
    train, validation = jax.tree.map(lambda x: jnp.asarray(x.numpy()), task.datasets())
    rise = steps // 10
    sizes = [optax.linear_schedule(0, lr, rise), optax.linear_schedule(lr, 0, steps - rise)]
    method = getattr(optax, optimizer)(optax.join_schedules(sizes, [rise]))
    count = len(jax.tree.leaves(train)[0])
    rows = np.random.default_rng(0).integers(count, size=(POINTS, steps // POINTS, task.BATCH_SIZE))

    def run(weights, train, validation, rows):
        def step(carry, rows):
            w, statistics, state, key = carry
            key, drawn = jax.random.split(key)
            batch = jax.tree.map(lambda x: x[rows], train)
            (value, after), grad = jax.value_and_grad(loss, has_aux=True)(
                w, statistics, batch, drawn
            )
            update, state = method.update(grad, state, w)
            return (optax.apply_updates(w, update), after, state, key), value

        def stretch(carry, rows):
            carry, values = jax.lax.scan(step, carry, rows)
            return carry, (values, loss(*carry[:2], validation, None)[0])

        start = weights, statistics, method.init(weights), jax.random.key(0)
        return jax.lax.scan(stretch, start, rows)[1]

    given = weights, train, validation, jnp.asarray(rows)
    compiled = jax.jit(run).lower(*given).compile()
    first = loss(weights, statistics, validation, None)[0]
    expected = task.loss(module.eval(), task.datasets()[1]).item()
    np.testing.assert_allclose(first, expected, rtol=1e-4, err_msg="it is another network")
    return lambda: jax.block_until_ready(compiled(*given))
