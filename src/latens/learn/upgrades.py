"""From a fitted plain chain to a start with covariates or explicit durations."""

import numpy as np

from latens.arrays import Floats
from latens.covariates import Covariates
from latens.emissions import NegativeBinomial, Poisson
from latens.hmm.driven import LogisticTransition
from latens.hmm.passes import run
from latens.hmm.semi_markov import SemiMarkov
from latens.hmm.tasks import Decode
from latens.hmm.trellis import Job
from latens.sequences import visits

DURATIONS = ("poisson", "negative-binomial")


def with_covariates(job: Job, covariates: Covariates, x: Floats) -> Job:
    matrix, n = job.chain.matrices[0], job.chain.n_states
    allowed = np.zeros((n, n), bool)
    allowed[job.chain.pattern.sources, job.chain.pattern.targets] = True
    logits = np.log(np.maximum(matrix, 1e-4))
    blank = LogisticTransition(logits, np.zeros((n, n, covariates.size)), covariates.names, allowed)
    references = (logits * (allowed & ~blank.free)).sum(1, keepdims=True)
    transition = blank.replace({"intercepts": (logits - references) * allowed})
    return job._replace(chain=transition.chain(job.chain.initial), drivers=x)


def with_durations(job: Job, law: str) -> Job:
    """The lengths of the stays on the best path give the first durations."""
    n, path = job.chain.n_states, np.empty(len(job.rows), np.int64)
    run(job, Decode(path))
    firsts, lengths = visits(path, job.offsets)
    states, further = path[firsts], lengths - 1
    counts = np.maximum(np.bincount(states, minlength=n), 1)
    means = np.maximum(np.bincount(states, further, n) / counts, 0.1)
    variances = np.bincount(states, (further - means[states]) ** 2, n) / counts
    dispersions = ((variances - means) / means**2).clip(0.05, 1)
    # A state that is never seen to end gets a law under which that is no surprise.
    for state in np.setdiff1d(states, states[~np.isin(firsts + lengths, job.offsets)]):
        means[state], dispersions[state] = 1.5 * further[states == state].max() + 20, 0.005
    jumps = job.chain.matrices[0] * (1 - np.eye(n))
    jumps += np.diag(jumps.sum(1) == 0)
    durations = Poisson(means) if law == "poisson" else NegativeBinomial(means, dispersions)
    transition = SemiMarkov(jumps / jumps.sum(1, keepdims=True), durations)
    return job._replace(chain=transition.chain(job.chain.initial))
