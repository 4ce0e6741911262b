"""The baselines written out again in NumPy, from their descriptions and not from our code.

Gradients are finite differences, and the optimiser is torch's own AdamW.
"""

import numpy as np
import torch

SCALE = 12


def norm(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def softmax(z):
    exps = np.exp(z - np.max(z, axis=-1, keepdims=True))
    return exps / exps.sum(axis=-1, keepdims=True)


def entropy(p):
    return -(p * np.log(p)).sum(axis=-1)


def confident(views, text):
    ranked = sorted(views, key=lambda view: entropy(softmax(SCALE * text @ view)))
    return np.array(ranked[: max(1, len(views) // 10)])


def optimised(loss, start, **settings):
    gradient = np.zeros_like(start)
    for index in np.ndindex(start.shape):
        nudge = np.zeros_like(start)
        nudge[index] = 1e-5
        gradient[index] = (loss(start + nudge) - loss(start - nudge)) / 2e-5
    parameter = torch.tensor(start, requires_grad=True)
    parameter.grad = torch.tensor(gradient)
    torch.optim.AdamW([parameter], **settings).step()
    return parameter.detach().numpy()


def remember(entries, entry, size):
    """Entries start with their entropy."""
    entries[:] = sorted([*entries, entry], key=lambda each: each[0])[:size]


def mta(text, views):
    n = len(views)
    squared = ((views[:, None] - views) ** 2).sum(axis=2)
    b2 = np.sort(squared, axis=1)[:, 1 : 1 + int(0.3 * (n - 1))].mean(axis=1) / 2
    p = softmax(SCALE * views @ text.T)
    y, m = np.full(n, 1 / n), views[0]
    for _ in range(5):
        for _ in range(5):
            y = softmax(
                (np.exp(-((views - m) ** 2).sum(axis=1) / (2 * b2)) + 4 * p @ p.T @ y) / 0.2
            )
        for _ in range(5):
            m = norm((y * np.exp(-((views - m) ** 2).sum(axis=1) / (2 * b2))) @ views)
    return SCALE * text @ m


def tda(text, stream):
    positive, negative = [[] for _ in text], [[] for _ in text]
    for views in stream:
        kept = confident(views, text)
        f, p = kept.mean(axis=0), softmax(SCALE * kept @ text.T).mean(axis=0)
        z, h = SCALE * text @ f, entropy(p)
        remember(positive[z.argmax()], (h, f), 3)
        if 0.2 < h / np.log2(len(text)) < 0.5:
            remember(negative[z.argmax()], (h, f, p), 2)
        for c in range(len(text)):
            z[c] += sum(2 * np.exp(-5 * (1 - f @ key)) for _, key in positive[c])
            z -= sum(0.117 * np.exp(-(1 - f @ key)) * (q > 0.03) for _, key, q in negative[c])
        yield z
    assert max(map(len, negative)) == 2


def bca(text, stream):
    mu, v = text.copy(), np.eye(len(text))
    a, b = np.full(len(text), 20), np.full(len(text), 10)
    for views in stream:
        f = confident(views, mu).mean(axis=0)
        q = softmax(SCALE * mu @ f) @ v
        yield q
        k = q.argmax()
        if q[k] > 0.3:
            mu[k], a[k] = norm(a[k] * mu[k] + f), a[k] + 1
        if q[k] > 0.8:
            v[k], b[k] = (b[k] * v[k] + q) / (b[k] + 1), b[k] + 1


def tps(text, views):
    kept = confident(views, text)

    def loss(shift):
        return entropy(softmax(SCALE * kept @ norm(text + shift).T).mean(axis=0))

    return SCALE * norm(text + optimised(loss, np.zeros_like(text), lr=5e-3)) @ views[0]


def dpe_step(g, cache, views, pool_again):
    kept = confident(views, norm(g))
    f, h = kept.mean(axis=0), entropy(softmax(SCALE * kept @ norm(g).T).mean(axis=0))
    remember(cache[(norm(g) @ f).argmax()], (h, f), 3)
    seen = [c for c in range(len(g)) if cache[c]]
    means = np.array([np.mean([key for _, key in cache[c]], axis=0) for c in seen])

    def scores(feature, residuals):
        t, p = norm(g + residuals[: len(g)]), norm(means + residuals[len(g) :])
        z = SCALE * t @ feature
        z[seen] += 6 * np.exp(-5 * (1 - p @ feature))
        return z, t, p

    def loss(residuals):
        z, t, p = scores(f, residuals)
        return entropy(softmax(z)) - 0.5 * np.log(np.diag(softmax(SCALE * p @ t[seen].T))).mean()

    start = np.zeros((len(g) + len(seen), g.shape[1]))
    residuals = optimised(loss, start, lr=6e-4, eps=1e-3, weight_decay=0.1)
    z, t, _ = scores(views[0], residuals)
    return (scores(confident(views, t).mean(axis=0), residuals)[0] if pool_again else z), t


def dpe(text, stream, pool_again):
    g, n, cache = text, 0, [[] for _ in text]
    for views in stream:
        z, t = dpe_step(g, cache, views, pool_again)
        if entropy(softmax(z)) / np.log2(len(text)) < 0.1:
            n += 1
            g = (n * g + t) / (n + 1)
        yield z
    assert n > 2


def awt(texts, views):
    z = SCALE * np.einsum("id,cjd->cij", views, texts)
    a = softmax(-entropy(softmax(z.mean(axis=2).T)) / 0.5)
    h = np.zeros(texts.shape[:2])
    for c, j in np.ndindex(h.shape):
        swapped = z[:, 0].mean(axis=1)
        swapped[c] = z[c, 0, j]
        h[c, j] = entropy(softmax(swapped))
    b, kernel = softmax(-h / 0.5), np.exp(-(1 - z / SCALE) / 0.1)
    r, v = np.ones(z.shape[:2]), np.ones(h.shape)
    for _ in range(100):
        old, r = r, a / np.einsum("cij,cj->ci", kernel, v)
        v = b / np.einsum("cij,ci->cj", kernel, r)
        if np.abs(r - old).mean() < 0.01:
            break
    return np.einsum("ci,cij,cj,cij->c", r, kernel, v, z)


def prompt_tuning(kind, encode, context, views):
    kept = confident(views, encode(context))

    def loss(vectors):
        t = encode(vectors)
        p = softmax(SCALE * kept @ t.T)
        if kind == "r-tpt":
            return entropy(p).mean()
        spread = np.linalg.norm(t - t.mean(axis=0), axis=1).mean()
        return entropy(p.mean(axis=0)) - (20 * spread if kind == "c-tpt" else 0)

    z = SCALE * views @ encode(optimised(loss, context, lr=5e-3)).T
    if kind == "r-tpt":
        return softmax(np.sort(views @ views.T, axis=1)[:, -21:-1].mean(axis=1) / 0.01) @ z
    if kind == "sals":
        before = SCALE * encode(context) @ views[0]
        return np.interp(z[0], [z[0].min(), z[0].max()], [before.min(), before.max()])
    return z[0]
