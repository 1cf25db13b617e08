"""Each loss's value, and its split into a smooth part and one-sided kinks."""

import numpy as np

from tests.fuzz import hazards

# "huber" fits its own scale, and "fixed_huber" is given its threshold.
OF_RESIDUAL = (
    "squared",
    "huber",
    "fixed_huber",
    "quantile",
    "epsilon",
    "squared_epsilon",
)
OF_LABEL = "logistic", "multinomial", "hinge", "squared_hinge", "modified_huber"
LOGGED = "tweedie", "negative_binomial"
LINEAR_TAILS = "huber", "fixed_huber", "quantile", "epsilon", "hinge"


def huber_scale(residual, share, epsilon):
    """The best σ, from the first piece of its equation that holds a root."""
    order = np.argsort(abs(residual))
    size, share = abs(residual)[order], share[order]
    squares = np.cumsum(share * size**2)
    room = 1 - epsilon**2 * (share.sum() - np.cumsum(share))
    cut = epsilon * np.sqrt(squares / np.where(room > 0, room, np.nan))
    fits = cut <= np.append(size[1:], np.inf)
    return max(cut[fits.argmax()] / epsilon, 1e-150)


def _log_softmax(z):
    z = z - z.max(axis=1, keepdims=True)
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))


def _half_deviance(power, z, y):
    if power == 1:
        return np.exp(z) - y + y * (np.log(np.where(y > 0, y, 1)) - z)
    if power == 2:
        return z - np.log(y) + y * np.exp(-z) - 1
    low, high = 1 - z.dtype.type(power), 2 - z.dtype.type(power)
    pull = np.where(y > 0, y * np.exp(low * z), 0)
    return y**high / (low * high) - pull / low + np.exp(high * z) / high


def row_losses(goal, z, scale=None):
    """In the precision of z. Huber's σ is the best one unless `scale` gives it."""
    name, a, y = goal.loss, goal.setting, goal.y.astype(z.dtype)
    if name == "multinomial":
        return -_log_softmax(z)[np.arange(len(y)), y.astype(int)]
    z = z[:, 0]
    if name == "cox":
        return hazards.row_losses(goal, z)
    if name == "negative_binomial" and a:
        a = z.dtype.type(a)
        wider = np.logaddexp(0, z + np.log(a)) - np.log1p(a * y)
        return y * (np.log(np.where(y > 0, y, 1)) - z) + (y + 1 / a) * wider
    if name in LOGGED:
        return _half_deviance(a or 1, z, y)
    if name == "additive_poisson":
        inside = _half_deviance(1, np.log(np.maximum(z, 1e-300)), y)
        return np.where(z < -goal.leeway * y.mean(), np.inf, inside)
    if name in OF_LABEL:
        margin = (2 * y - 1) * z
        if name == "logistic":
            return np.logaddexp(0, -margin)
        if name == "modified_huber":
            return np.where(margin < -1, -4 * margin, np.maximum(1 - margin, 0) ** 2)
        return np.maximum(1 - margin, 0) ** (1 if name == "hinge" else 2)
    r = y - z
    if name == "squared":
        return r**2 / 2
    if name == "fixed_huber":
        return np.where(abs(r) <= a, r**2 / 2, a * abs(r) - a**2 / 2)
    if name == "quantile":
        return np.maximum(a * r, (a - 1) * r)
    if name == "huber":
        s = scale or huber_scale(r, goal.share, a)
        return s + np.where(abs(r) <= a * s, r**2 / s, 2 * a * abs(r) - a**2 * s)
    return np.maximum(abs(r) - a, 0) ** (1 if name == "epsilon" else 2)


def smooth_derivatives(goal, z):
    """Slopes, and curvatures that are never negative; for softmax, probabilities."""
    name, a, y = goal.loss, goal.setting, goal.y[:, None]
    if name == "squared":
        return z - y, np.ones_like(z)
    if name == "multinomial":
        chance = np.exp(_log_softmax(z))
        own = y == np.arange(z.shape[1])
        others = (chance * ~own).sum(axis=1, keepdims=True)
        return np.where(own, -others, chance), chance
    if name == "logistic":
        sign = 2 * y - 1
        wrong = 1 / (1 + np.exp(sign * z))
        return -sign * wrong, wrong / (1 + np.exp(-sign * z))
    if name == "cox":  # its curvature is no row's own
        return hazards.slopes(goal, z[:, 0])[:, None], np.zeros_like(z)
    if name == "negative_binomial":
        mean = np.exp(np.minimum(z, 300))
        return (mean - y) / (1 + a * mean), mean * (1 + a * y) / (1 + a * mean) ** 2
    if name == "tweedie":
        push, pull = np.exp((2 - a) * z), np.where(y > 0, y * np.exp((1 - a) * z), 0)
        bend = (2 - a) * push - (1 - a) * pull
        return push - pull, bend if 1 <= a <= 2 else np.maximum(bend, 0.05 * push)
    if name == "additive_poisson":
        z = np.where(y > 0, np.where(z > 0, z, np.nan), 1)
        return 1 - y / z, y / z**2
    if name == "huber":
        r = z - y
        s = huber_scale(r[:, 0], goal.share, a)
        # A trace of curvature on the outliers keeps Newton's matrix regular.
        bend = np.where(abs(r) <= a * s, 2 / s, 1e-4 / np.maximum(abs(r), s))
        return 2 * np.clip(r / s, -a, a), bend
    if name == "fixed_huber":
        r = z - y
        bend = np.where(abs(r) <= a, 1, 1e-6 * a / np.maximum(abs(r), a))
        return np.clip(r, -a, a), bend
    if name == "modified_huber":
        sign = 2 * y - 1
        short = 1 - sign * z
        held = np.clip(short, 0, 2)
        return -2 * sign * held, np.where(held == short, 2, 1e-6 / (1 + short**2))
    return np.zeros_like(z), np.zeros_like(z)


def row_kinks(goal):
    """(sign, knot, weight) of each term weight·max(0, sign·(z − knot)), maybe squared."""
    a, y = goal.setting, goal.y
    if goal.loss == "quantile":
        return [(1, y, 1 - a), (-1, y, a)]
    if goal.loss.endswith("epsilon"):
        return [(1, y + a, 1), (-1, y - a, 1)]
    if goal.loss.endswith("hinge"):
        return [(1 - 2 * y, 2 * y - 1, 1)]
    if goal.loss == "additive_poisson":
        return [(-1, 0, 1e9 * (y == 0))]
    return []
