"""SP-BTN's training epoch in JAX and in PyTorch: the peers of `variational_speed.py`.

Both take the arrays of tnbayes's own kernel, and minimise the same loss with the same Adam. `exact=False` is the BTN
paper's one-sample gradient.
"""

import numpy as np

NAMES = ["intercept", "weights", "column_factor", "basis_factor", "component_factor"]
NAMES += ["column_log_variance", "basis_log_variance", "component_log_variance"]


def loss(xp, q, phi, y, objective, noise, stacked):
    """`phi` is (P, B, d). The KL term uses Gram matrices, so that it builds no dense tensor."""
    b, c, column, basis, component, log_p, log_d, log_r = q
    (n_columns, _, dim), rank = phi.shape, len(c)
    pairs = column[:, None] * basis
    rows, components = xp.exp(log_p[:, None] + log_d), xp.exp(log_r)
    mean = objective.prior_mean[:, :, None] + pairs @ component
    if noise is None:
        mu = list(phi @ mean) if stacked else [phi[p] @ mean[p] for p in range(n_columns)]
        u = (phi * phi * rows[:, None]).sum(2)
        first, second = c, c * c
        for p in range(n_columns):
            first, second = first * mu[p], second * (mu[p] * mu[p] + u[p][:, None] * components)
        error = (b + first.sum(1) - y) ** 2 + (second - first * first).sum(1)
    else:
        first = c
        for g in phi @ (mean + xp.sqrt(rows)[:, :, None] * xp.sqrt(components) * noise):
            first = first * g
        error = (b + first.sum(1) - y) ** 2
    precision = objective.prior_precision
    flat = pairs.reshape(n_columns * dim, -1)
    distance = ((flat.T @ (precision.reshape(-1, 1) * flat)) * (component @ component.T)).sum()
    log_det = n_columns * dim * rank * (log_p.mean() + log_d.mean() + log_r.mean())
    kl = 0.5 * (distance + (precision * rows).sum() * components.sum() - log_det + (c * c).sum())
    return 0.5 * objective.noise_precision * error.mean() + objective.kl_weight * kl


def jax_epoch(parameters, objective, exact, stacked=False):
    """A function that runs the steps of an epoch, as one `jit` around a `scan`, and returns the parameters."""
    import jax
    import jax.numpy as jnp

    shape = (*objective.prior_mean.shape, len(parameters.weights))

    @jax.jit
    def epoch(state, objective, batches, rates, key):
        def step(state, inputs):
            (q, first, second), (rows, rate, key) = state, inputs
            noise = None if exact else jax.random.normal(key, shape, q[0].dtype)
            phi = objective.features[rows].transpose(1, 0, 2)
            g = jax.grad(lambda q: loss(jnp, q, phi, objective.targets[rows], objective, noise, stacked))(q)
            first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, g)
            second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, g)
            q = jax.tree.map(lambda x, m, v: x - rate * m / (jnp.sqrt(v) + 1e-8), q, first, second)
            return (q, first, second), None

        return jax.lax.scan(step, state, (batches, rates, jax.random.split(key, len(rates))))[0]

    q = [jnp.array(getattr(parameters, name)) for name in NAMES]
    state, on_device = (q, *[jax.tree.map(jnp.zeros_like, q)] * 2), jax.device_put(objective)

    def run(batches, rates):
        nonlocal state
        state = jax.block_until_ready(epoch(state, on_device, batches, rates.astype(q[0].dtype), jax.random.key(0)))
        return state[0]

    return run


def torch_epoch(parameters, objective, exact, device="cpu"):
    """The same in PyTorch, with its fused Adam: eager on the CPU, and each step a CUDA graph on a GPU."""
    import torch

    shape, on_gpu = (*objective.prior_mean.shape, len(parameters.weights)), device == "cuda"
    q = [torch.tensor(getattr(parameters, name), requires_grad=True, device=device) for name in NAMES]
    objective = type(objective)(*(torch.from_numpy(x).to(device) if np.ndim(x) else x for x in objective))
    optimizer, graph, batch = torch.optim.Adam(q, fused=True, capturable=on_gpu), None, None

    def step(rows):
        optimizer.zero_grad()
        noise = None if exact else torch.randn(shape, dtype=q[0].dtype, device=device)
        phi = objective.features[rows].transpose(0, 1)
        loss(torch, q, phi, objective.targets[rows], objective, noise, on_gpu).backward()
        optimizer.step()

    def eagerly(batches, rates):
        for rows in torch.from_numpy(batches):
            step(rows)
        return q

    def replay(batches, rates):
        nonlocal graph, batch
        batches = torch.from_numpy(batches).cuda()
        if graph is None:
            graph, batch, stream = torch.cuda.CUDAGraph(), batches[0].clone(), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for _ in range(3):
                    step(batch)
            with torch.cuda.graph(graph, stream=stream):
                step(batch)
        for rows in batches:
            batch.copy_(rows)
            graph.replay()
        torch.cuda.synchronize()
        return q

    return replay if on_gpu else eagerly
