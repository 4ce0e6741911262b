"""More baselines in NumPy, written the slow way, from their descriptions and not from our code."""

import numpy as np
import torch
from references import SCALE, confident, entropy, norm, remember, softmax


def descended(loss, start, steps, **settings):
    """AdamW on finite differences. `loss` gives, for a point, the function to differentiate there,
    so that whatever carries no gradient can be held fixed."""
    parameter = torch.tensor(start, requires_grad=True)
    optimiser = torch.optim.AdamW([parameter], **settings)
    for _ in range(steps):
        point = parameter.detach().numpy().copy()
        here, nudges = loss(point), 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
        slopes = [(here(point + nudge) - here(point - nudge)) / 2e-5 for nudge in nudges]
        parameter.grad = torch.tensor(slopes).view(point.shape)
        optimiser.step()
    return parameter.detach().numpy()


def marginal(logits):
    return entropy(softmax(logits).mean(axis=0))


def dmn(text, stream, alpha, size):
    memory = [[] for _ in text]
    for views in stream:
        p, f = softmax(SCALE * confident(views, text) @ text.T).mean(axis=0), views[0]
        remember(memory[p.argmax()], (entropy(p), f), size)
        keys = [[t, *(k for _, k in own)] for t, own in zip(text, memory, strict=True)]
        m = norm(np.array([sum(np.exp(-5.5 * (1 - f @ k)) * k for k in each) for each in keys]))
        yield (softmax(SCALE * text @ f) + alpha * softmax(SCALE * m @ f)) / (1 + alpha)


def dota(text, stream, eta, rho):
    identity = np.eye(text.shape[1])
    mu, n = np.full(text.shape, 0.001), np.ones(len(text))
    sigma = np.array([0.002 * identity] * len(text))
    for views in stream:
        f = confident(views, text)
        inverse = np.linalg.inv((1 - 1e-4) * sigma.mean(axis=0) + 1e-4 * identity)
        gaussian = np.array([f.mean(axis=0) @ inverse @ m - m @ inverse @ m / 2 for m in mu])
        yield SCALE * text @ f.mean(axis=0) + min(rho * n.mean() / len(f), eta) * gaussian
        for c, p in enumerate(softmax(SCALE * f @ text.T).T):
            spread = sum(w * np.outer(x - mu[c], x - mu[c]) for w, x in zip(p, f, strict=True))
            sigma[c] = (n[c] * sigma[c] + spread) / (n[c] + p.sum())
            mu[c] = (n[c] * mu[c] + p @ f) / (n[c] + p.sum())
            n[c] += p.sum()


def adapt(text, stream, as_coded):
    banks, mu, dim = [[] for _ in text], text.copy(), text.shape[1]
    for views in stream:
        kept = confident(views, text)
        f, p = kept.mean(axis=0), softmax(SCALE * kept @ text.T).mean(axis=0)
        y = (text @ f).argmax()
        remember(banks[y], entry := (entropy(p), f, p[y]), 16)
        others = [each for each in banks[y] if each is not entry]
        if accepted := len(others) < len(banks[y]):
            if counted := others + [entry] * 2 * as_coded:
                _, features, weights = zip(*counted, strict=True)
                mu[y] = 0.9 * np.average(features, axis=0, weights=weights) + 0.1 * text[y]
            rows = np.array([e[1] - mu[c] for c, bank in enumerate(banks) for e in bank])
            count, sigma = len(rows), np.cov(rows.T) if len(rows) > 1 else np.eye(dim)
            inverse = dim * np.linalg.pinv((count - 1) * sigma + np.trace(sigma) * np.eye(dim))
        if accepted or not as_coded:
            support = np.array([sum(e[2] * f @ e[1] for e in bank) for bank in banks])
        g = np.log(softmax(np.array([f @ inverse @ m - m @ inverse @ m / 2 for m in mu])))
        g += 20 / (2 * count) * support
        yield SCALE * text @ f * np.exp((g - g.max()) / 20)


def transclip(text, f):
    cosines, links = f @ f.T, np.zeros((len(f), len(f)))
    for i, row in enumerate(cosines):
        nearest = np.argsort(-row)[1:4]
        links[i, nearest] = row[nearest]
    z = p = softmax(SCALE * f @ text.T)
    mu, variance = text, 1 / f.shape[1]
    for _ in range(11):
        likelihood = -((f[:, None] - mu) ** 2 / variance).sum(axis=2) / 2
        for _ in range(5):
            z = softmax(np.log(p) + likelihood / 50 + (links + links.T) @ z / 6)
        mu = norm(z.T @ f)
        variance = (z[..., None] * (f[:, None] - mu) ** 2).sum(axis=1).mean(axis=0)
    return z


def dynaprompt(encode, start, stream, count, as_coded, lr):
    """Yields the logits, and how many prompts were tuned."""
    residuals, queue, uses = np.zeros((count, *start.shape)), list(range(count)), np.zeros(count)
    for views in stream:
        if uses.all():
            residuals[queue[0]] = uses[queue[0]] = 0
        z = np.array([SCALE * views @ encode(start + each).T for each in residuals])
        e, d = entropy(softmax(z)).mean(axis=1), z[:, 0].max(1) - z[:, 1:].max(2).mean(1)
        by_e, by_d = (list(np.argsort(-each, kind="stable")) for each in (e, d))
        r = by_e.index(queue[0])
        found = [m for m in by_e[r + 1 :] if m in by_d[:r]]
        chosen = sorted({queue[0], *([by_e[m] for m in found] if as_coded else found)})
        for m in chosen:
            queue.append(queue.pop(queue.index(m)))
            uses[m] += 1
        kept = views[entropy(softmax(z[chosen])).mean(axis=0).argsort()[: len(views) // 10]]

        def loss(tuned, kept=kept):
            return np.mean([marginal(SCALE * kept @ encode(start + each).T) for each in tuned])

        residuals[chosen] = descended(lambda _: loss, residuals[chosen], 1, lr=lr)
        logits = [SCALE * encode(start + residuals[m]) @ views[0] for m in chosen]
        yield np.mean(logits, axis=0), len(chosen)


def rlcf(encode, start, views, reward_cosines):
    kept = entropy(softmax(SCALE * views @ encode(start).T)).argsort()[: len(views) // 10]

    def loss(point):
        terms = []
        for i in kept:
            best = np.argsort(-encode(point) @ views[i])[:3]
            r = np.maximum(0, 2.5 * reward_cosines[i, best])
            terms += [(i, c, reward) for c, reward in zip(best, r - r.mean(), strict=True)]
        return lambda x: np.mean(
            [-reward * np.log(softmax(SCALE * encode(x) @ views[i])[c]) for i, c, reward in terms]
        )

    return SCALE * encode(descended(loss, start, 3, lr=7e-3, weight_decay=5e-4)) @ views[0]


def difftpt(encode, start, views, generated):
    def logits(view):
        return SCALE * encode(start) @ view

    others = sorted([*views[1:], *generated], key=lambda v: -norm(logits(v)) @ logits(views[0]))
    alike = [views[0], *others[: int(0.8 * len(others))]]
    kept = np.array(
        sorted(alike, key=lambda v: entropy(softmax(logits(v))))[: int(0.3 * len(alike))]
    )
    tuned = descended(lambda _: lambda x: marginal(SCALE * kept @ encode(x).T), start, 4, lr=5e-3)
    return SCALE * encode(tuned) @ views[0]


def ml_tta(encode, start, views, captions, counts):
    def tuned(rows, sizes, lr):
        z = SCALE * rows @ encode(start).T
        lift = np.zeros_like(z)
        for i, size in enumerate(sizes):
            top = np.argsort(-z[i])[:size]
            lift[i, top] = z[i].max() - z[i, top]
        kept = entropy(softmax(z + lift)).argsort()[: len(rows) // 10]

        def loss(x):
            return marginal(SCALE * rows[kept] @ encode(x).T + lift[kept])

        return SCALE * encode(descended(lambda _: loss, start, 1, lr=lr)) @ views[0]

    nearest = np.argsort(-views @ captions.T)[:, :16]
    union = np.unique(nearest)
    from_views = tuned(views, counts[nearest[:, 0]], 1e-2)
    return (from_views + tuned(captions[union], counts[union], 1e-3)) / 2


def collection_by_hand(f, t, scale):
    """Lesson 06, Eq. 11, an image at a time. It whitens by eigenvectors, and not by Cholesky."""
    from scipy.optimize import brentq
    from scipy.special import expit, softmax

    def unit(v):
        return v / np.linalg.norm(v)

    (n, d), classes, z = f.shape, len(t), scale * f @ t.T
    b = expit(z.max(axis=1) - np.quantile(z.max(axis=1), 0.9) + 6)
    p, x = softmax(z, axis=1), f - np.average(f, axis=0, weights=b)
    values, vectors = np.linalg.eigh(np.cov(f.T, aweights=b, bias=True))
    whiten = vectors / np.sqrt(values + 1.2 * values.mean() * (1 + d / b.sum()))
    u, a = ([unit(v) for v in y @ whiten] for y in (x, t - t.mean(axis=0)))
    others = [[j for j in range(n) if j != i] for i in range(n)]
    pairs = [(i, j) for i in range(n) for j in others[i]]

    def even(p, w):
        shared = np.average(
            [p[i] @ p[j] for i, j in pairs], weights=[w[i] * w[j] for i, j in pairs]
        )
        return min(1, 1 / (classes * shared))

    at_first, links = even(p, np.ones(n)), np.zeros((n, n))
    trust = b.sum() / (b.sum() + at_first * classes + 30)
    for i in range(n):
        for j in sorted(others[i], key=lambda j: -u[i] @ u[j])[:5]:
            links[i, j] = max(0, u[i] @ u[j])

    def tilted(scores):
        evenness = max(at_first, even(softmax(scores, axis=1), b))
        beta = np.clip(3 * (evenness - 0.62), -1, 1)
        soft, tilt = softmax(0.6 * scores, axis=1), np.ones(classes)
        for _ in range(5):
            sizes = sum(w * row / (row @ tilt) for w, row in zip(b, soft, strict=True))
            tilt = (sizes + 1e-3) ** -beta
        return scores + np.log(tilt) / 0.6, evenness

    s, e = tilted(z)
    for _ in range(10):
        q, s = b[:, None] * softmax(0.6 * s, axis=1), z.copy()
        longer = [np.append(v, ((1 - e) / (e * classes)) ** 0.5) for v in u]
        for i, c in np.ndindex(n, classes):
            mean = np.append(0.7 * a[c], 0) + sum(q[j, c] * longer[j] for j in others[i])
            votes = sum((links[i, j] + links[j, i]) * q[j, c] for j in range(n))
            s[i, c] += trust * (30 * longer[i] @ mean / (np.linalg.norm(mean) + 0.35) + 2 * votes)
        before, (s, e) = s, tilted(s)

    s = before + (s - before) * n / (n + classes)
    for c in range(classes):  # under 70 images, a class may lose one in twenty
        lost = [i for i in range(n) if z[i].argmax() == c != s[i].argmax()]
        for i in sorted(lost, key=lambda i: s[i, c] - s[i].max())[n // 20 :]:
            s[i] = z[i]
    names = t - t.mean(axis=0)
    likeness = np.mean([unit(f[i] - f.mean(axis=0)) @ unit(names[s[i].argmax()]) for i in range(n)])
    share = (0.38 + 0.003 * n / classes) * np.clip(likeness / 0.15, 0, 1) ** 2

    def answer(scores, text):
        sure = share * softmax(scores).max() + (1 - share) * text[scores.argmax()]
        low, high = (softmax(k * scores).max() for k in (0.05, 10))
        sure = np.clip(sure, low, high)
        return softmax(brentq(lambda k: softmax(k * scores).max() - sure, 0.05, 10) * scores)

    return np.array(list(map(answer, s, p)))


def stata(f, t):
    (n, _), p = f.shape, softmax(SCALE * f @ t.T)
    cosines, links = f @ f.T - 2 * np.eye(n), np.zeros((n, n))
    for i in range(n):
        nearest = np.argsort(-cosines[i])[:3]
        links[i, nearest] = cosines[i, nearest]
    first = np.mean([p[i] @ (f[i] - t) ** 2 for i in range(n)], axis=0)
    z, means, variances = p, t.copy(), np.tile(first, (len(t), 1))
    for _ in range(11):
        fit = np.array([-((x - means) ** 2 / variances + np.log(variances)).sum(1) / 2 for x in f])
        for _ in range(5):
            z = softmax(np.log(p) + fit / 50 + (links + links.T) @ z / 6)
        for c in range(len(t)):
            count = (z.argmax(axis=1) == c).sum()
            b = count / (1 + count)
            means[c] = norm(b * norm(z[:, c] @ f) + (1 - b) * t[c])
            spread = np.average((f - means[c]) ** 2, axis=0, weights=z[:, c])
            variances[c] = b * spread + (1 - b) * (first + (t[c] - means[c]) ** 2)
    return z


def adapt_set(f, t, scale):
    z, means, cache = SCALE * f @ t.T, t.copy(), {}
    p = softmax(z)
    for c in np.unique(z.argmax(axis=1)):
        cache[c] = sorted(np.flatnonzero(z.argmax(axis=1) == c), key=lambda i: entropy(p[i]))[:6]
        rows = [*cache[c], *range(len(f))]
        means[c] = 0.9 * np.average(f[rows], axis=0, weights=p[rows, c]) + 0.1 * t[c]
    offsets = np.array([f[i] - means[c] for c in cache for i in cache[c]])
    (m, d), covariance = offsets.shape, np.cov(offsets.T)
    precision = d * np.linalg.pinv((m - 1) * covariance + covariance.trace() * np.eye(d))
    g = np.log(softmax(f @ precision @ means.T - np.diag(means @ precision @ means.T) / 2))
    for c, rows in cache.items():
        g[:, c] += scale / (2 * m) * sum(p[i, c] * f @ f[i] for i in rows)
    return z * np.exp((g - g.max(axis=1, keepdims=True)) / scale)
