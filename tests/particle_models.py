"""Models as users write them, and exact answers for the linear one."""

import numpy as np


def log_normal(value, mean, sd):
    return -0.5 * ((value - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


class Level:
    """x' = a x + input + noise, y = x + noise."""

    def __init__(self, a=0.9, q=0.5, r=0.7):
        self.a, self.q, self.r = a, q, r

    def parameters(self):
        return {"a": self.a, "q": self.q, "r": self.r}

    def sample_initial(self, n, rng):
        return rng.standard_normal(n)

    def sample_next(self, x, t, input, rng):
        return rng.normal(self.a * x + (input or 0), self.q)

    def log_observation(self, y, x, t):
        return log_normal(y, x, self.r)

    def log_transition(self, x_next, x, t, input):
        return log_normal(x_next, self.a * x + (input or 0), self.q)

    def sample_observation(self, x, t, rng):
        return rng.normal(x, self.r)

    def exact(self, y, inputs=None):
        pushes = None if inputs is None else np.reshape(inputs, (-1, 1))
        return kalman(np.reshape(y, (-1, 1)), np.array([[self.a]]), self.q, self.r, pushes)


class GuidedLevel(Level):
    """With the best proposal."""

    def _guided(self, mean, sd, y, rng):
        gain = sd**2 / (sd**2 + self.r**2)
        centre, spread = mean + gain * (y - mean), sd * np.sqrt(1 - gain)
        x = rng.normal(centre, spread)
        return x, log_normal(x, mean, sd) - log_normal(x, centre, spread)

    def propose_initial(self, n, y, rng):
        return self._guided(np.zeros(n), 1.0, y, rng)

    def propose(self, x, y, t, input, rng):
        return self._guided(self.a * x + (input or 0), self.q, y, rng)


class FairLevel(Level):
    """It keeps more of the light particles."""

    def priorities(self, x, weights):
        return np.sqrt(weights) + 0.05


class Plane:
    """Two coupled coordinates, each observed."""

    names = ("east", "north")
    matrix = np.array([[0.8, 0.4], [-0.1, 0.7]])

    def parameters(self):
        return {}

    def sample_initial(self, n, rng):
        return rng.standard_normal((n, 2))

    def sample_next(self, x, t, input, rng):
        x[:] = x @ self.matrix.T + rng.normal(0, 0.6, x.shape)
        return x

    def log_observation(self, y, x, t):
        return np.nansum(log_normal(y, x, 1.0), axis=1)

    def log_transition(self, x_next, x, t, input):
        return log_normal(x_next, x @ self.matrix.T, 0.6).sum(1)

    def sample_observation(self, x, t, rng):
        return rng.normal(x, 1.0)

    def exact(self, y, inputs=None):
        return kalman(y, self.matrix, 0.6, 1.0)


def kalman(y, matrix, q, r, pushes=None):
    """The log-likelihood, and the filtered and the smoothed (means, covariances)."""
    eye = np.eye(len(matrix))
    mean, covariance, score, before, after = np.zeros(len(eye)), eye, 0.0, [], []
    for t, row in enumerate(y):
        if t:
            mean = matrix @ mean + (0 if pushes is None else pushes[t])
            covariance = matrix @ covariance @ matrix.T + q**2 * eye
        before.append((mean, covariance))
        for d in np.flatnonzero(~np.isnan(row)):
            variance = covariance[d, d] + r**2
            score += log_normal(row[d], mean[d], np.sqrt(variance))
            gain = covariance[d] / variance
            mean = mean + gain * (row[d] - mean[d])
            covariance = covariance - np.outer(gain, gain) * variance
        after.append((mean, covariance))
    smoothed = [after[-1]]
    for (mean, covariance), (ahead, spread) in zip(after[-2::-1], before[:0:-1], strict=True):
        gain = covariance @ matrix.T @ np.linalg.inv(spread)
        later, doubt = smoothed[-1]
        smoothed.append(
            (mean + gain @ (later - ahead), covariance + gain @ (doubt - spread) @ gain.T)
        )
    return score, *(tuple(map(np.array, zip(*own, strict=True))) for own in (after, smoothed[::-1]))
