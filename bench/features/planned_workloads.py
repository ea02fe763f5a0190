"""Loop bodies for bench features planned.

Each function sets up a workload and returns a step, which takes the state and returns the next.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]
Workload = tuple[Callable[[Any], Any], Any]  # the step, and the first state


def attention(rng: np.random.Generator) -> Workload:
    tokens, width, heads = 512, 256, 8
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    w_qkv, w_out, w_up, w_down = (0.05 * rng.standard_normal(s, dtype=np.float32) for s in shapes)

    def norm(x: Array) -> Any:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def step(x: Array) -> Any:
        q, k, v = (norm(x) @ w_qkv).reshape(tokens, 3, heads, -1).transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1) / (width // heads) ** 0.5
        e = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (e / e.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(tokens, width)
        x = x + mixed @ w_out
        h = norm(x) @ w_up
        return x + (0.5 * h * (1 + np.tanh(0.79788 * (h + 0.044715 * h * h * h)))) @ w_down

    return step, rng.standard_normal((tokens, width), dtype=np.float32)


def black_scholes(rng: np.random.Generator) -> Workload:
    from scipy.special import ndtr

    s, k = rng.uniform(50, 150, (2, 200_000))
    t, r, vol = rng.uniform(0.1, 2, 200_000), 0.03, 0.3

    def step(total: float) -> Any:
        d1 = (np.log(s / k) + (r + 0.5 * vol**2) * t) / (vol * np.sqrt(t))
        d2 = d1 - vol * np.sqrt(t)
        discounted = k * np.exp(-r * t)
        call = s * ndtr(d1) - discounted * ndtr(d2)
        return total + call.mean() + (call - s + discounted).mean()

    return step, 0.0


def dense_block(rng: np.random.Generator) -> Workload:
    """Each layer's output is joined to its input, as in a DenseNet, so the arrays keep growing."""
    growth = 32
    layers = [rng.standard_normal((growth * n, growth), dtype=np.float32) for n in range(1, 13)]

    def step(x: Array) -> Any:
        for weights in layers:
            x = np.concatenate([x, np.tanh(x @ weights)], axis=1)
        return x[:, -growth:].copy()

    return step, rng.standard_normal((8192, growth), dtype=np.float32)


def dense_linalg(rng: np.random.Generator) -> Workload:
    a = rng.normal(size=(1200, 1200))

    def step(total: float) -> Any:
        gram = a @ a.T + np.eye(len(a))
        return total + np.linalg.cholesky(gram).trace() + np.linalg.solve(gram, a).trace()

    return step, 0.0


def medium_burgers(rng: np.random.Generator) -> Workload:
    def step(u: Array) -> Any:
        padded = np.concatenate([u[-1:], u, u[:1]])
        left, right = padded[:-1], padded[1:]
        speed = np.maximum(np.abs(left), np.abs(right))
        flux = 0.25 * (left**2 + right**2) - 0.5 * speed * (right - left)
        return u - 0.2 * (flux[1:] - flux[:-1])

    return step, 1.5 + np.sin(np.linspace(0, 2 * np.pi, 3000, endpoint=False))


def mlp_train(rng: np.random.Generator) -> Workload:
    images, digits = rng.random((4096, 784), dtype=np.float32), rng.integers(0, 10, 4096)
    weights = [0.03 * rng.standard_normal(s, dtype=np.float32) for s in [(784, 512), (512, 10)]]

    def gradients(x: Array, labels: Array, w1: Array, w2: Array) -> tuple[Array, Array]:
        h = np.maximum(x @ w1, 0)
        logits = h @ w2
        p = np.exp(logits - logits.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        p[np.arange(len(x)), labels] -= 1
        p /= len(x)
        return x.T @ ((p @ w2.T) * (h > 0)), h.T @ p

    def step(state: list[list[Array]]) -> Any:
        params, m, v = state
        batch = rng.integers(0, len(images), 256)
        for i, g in enumerate(gradients(images[batch], digits[batch], *params)):
            m[i] = 0.9 * m[i] + 0.1 * g
            v[i] = 0.999 * v[i] + 0.001 * g**2
            params[i] = params[i] - 1e-4 * m[i] / (np.sqrt(v[i]) + 1e-8)
        return state

    return step, [weights, *([np.zeros_like(w) for w in weights] for _ in range(2))]


def monte_carlo(rng: np.random.Generator) -> Workload:
    dt = 1 / 252

    def step(total: float) -> Any:
        steps = (0.03 - 0.5 * 0.2**2) * dt + 0.2 * dt**0.5 * rng.standard_normal((20_000, 252))
        paths = 100 * np.exp(np.cumsum(steps, axis=1))
        return total + np.maximum(paths.mean(axis=1) - 100, 0).mean()

    return step, 0.0


def nbody(rng: np.random.Generator) -> Workload:
    mass = rng.random(500)

    def step(state: Array) -> Any:
        pos, vel = state
        d = pos[None, :, :] - pos[:, None, :]
        inv_r3 = ((d**2).sum(axis=-1) + 0.01) ** -1.5
        vel += 1e-3 * (d * (mass * inv_r3)[:, :, None]).sum(axis=1)
        pos += 1e-3 * vel
        return state

    return step, rng.normal(size=(2, 500, 3))


def small_ode(rng: np.random.Generator) -> Workload:
    i, dt = np.arange(40), 0.01
    ahead, behind, behind2 = (i + 1) % 40, i - 1, i - 2

    def f(x: Array) -> Any:
        return (x[ahead] - x[behind2]) * x[behind] - x + 8

    def step(x: Array) -> Any:
        k1 = f(x)
        k2 = f(x + dt / 2 * k1)
        k3 = f(x + dt / 2 * k2)
        k4 = f(x + dt * k3)
        return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return step, 8 + 0.01 * rng.normal(size=40)


def sparse_cg(rng: np.random.Generator) -> Workload:
    from scipy import sparse
    from scipy.sparse.linalg import cg

    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(400, 400))
    matrix = sparse.kronsum(line, line).tocsr()
    b = rng.random(matrix.shape[0])

    def step(_: object) -> Any:
        return cg(matrix, b, maxiter=20)[0]

    return step, None


def stencil(rng: np.random.Generator) -> Workload:
    def step(u: Array) -> Any:
        lap = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.2 * lap
        return u

    return step, rng.random((1000, 1000))


def stft(rng: np.random.Generator) -> Workload:
    clip, window, bands = rng.normal(size=160_000), np.hanning(512), rng.random((257, 40))

    def step(_: object) -> Any:
        emphasised = np.append(clip[0], clip[1:] - 0.97 * clip[:-1])
        frames = sliding_window_view(emphasised, 512)[::160] * window
        return 10 * np.log10(np.abs(np.fft.rfft(frames)) ** 2 @ bands + 1e-10)

    return step, None


def kmeans(rng: np.random.Generator) -> Workload:
    points = rng.normal(size=(50_000, 16)) + rng.integers(0, 5, (50_000, 1))

    def step(centres: Array) -> Any:
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        return np.array([points[labels == k].mean(axis=0) for k in range(10)])

    return step, points[:10].copy()


def mandelbrot(rng: np.random.Generator) -> Workload:
    c = np.linspace(-2, 0.8, 800) + 1j * np.linspace(-1.2, 1.2, 800)[:, None]

    def step(z: Array) -> Any:
        alive = np.abs(z) < 2
        z[alive] = z[alive] ** 2 + c[alive]
        return z

    return step, np.zeros_like(c)


FIXED_SHAPES = [
    attention,
    black_scholes,
    dense_block,
    dense_linalg,
    medium_burgers,
    mlp_train,
    monte_carlo,
    nbody,
    small_ode,
    sparse_cg,
    stencil,
    stft,
]
DATA_DEPENDENT_SHAPES = [kmeans, mandelbrot]
