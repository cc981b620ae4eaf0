import numpy as np
import pytest
from particle_models import Level, Plane, log_normal

import latens as lt


def changed(base=Level, **methods):
    return lt.ParticleFilter(type("Changed", (base,), methods)(), 100)


def test_every_weight_zero():
    pf = changed(log_observation=lambda self, y, x, t: np.where(abs(y - x) < 3, 0, -np.inf))
    data = lt.Sequences([[0.0], [0.0, 0.1, 99.0, 0.0], [0.2]])
    assert pf.log_likelihood(data) == -np.inf
    assert np.isinf(pf.step_log_likelihoods(data)).tolist() == [0, 0, 0, 1, 1, 0]
    for verb in (pf.filter, pf.smooth, pf.forecast):
        with pytest.raises(lt.ImpossibleEvidenceError, match="sequence 1, step 2") as caught:
            verb(data)
        assert (caught.value.sequence, caught.value.step, caught.value.row) == (1, 2, 3)


@pytest.mark.parametrize("name", ["sample_next", "log_observation", "log_transition"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: np.r_[np.nan, x[1:]], "NaN"),
        (lambda x: np.r_[x[1:], np.nan], "NaN"),
        (lambda x: np.r_[np.inf, x[1:]], "inf"),
        (lambda x: x[1:], "shape"),
        (lambda x: x[:, None] + x, "shape"),
        (np.sum, "shape"),
        (lambda x: None, "None"),
        (lambda x: x + 1j, "complex"),
    ],
)
def test_a_faulty_method_is_named_with_its_step(name, spoil, message):
    def faulty(self, *arguments):
        result = getattr(Level, name)(self, *arguments)
        return spoil(result) if arguments[1 if name == "sample_next" else 2] == 2 else result

    with pytest.raises(lt.ModelError, match=f"step 2: the model's {name} returned .*{message}"):
        changed(**{name: faulty}).smooth([0.0, 0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    "log_observation",
    [
        lambda self, y, x, t: log_normal(y, x, 1).sum(1),
        lambda self, y, x, t: log_normal(np.nan_to_num(y), x, 1).sum(1),
        lambda self, y, x, t: np.where(y > 0, -(x**2), -abs(x)).sum(1),
        lambda self, y, x, t: np.where(abs(y - x) < 9, 0, -np.inf).sum(1),
        lambda self, y, x, t: -(x[:, int(y[1])] ** 2),
    ],
)
def test_a_partly_missing_row_is_not_taken_for_a_whole_one(log_observation):
    pf = changed(Plane, log_observation=log_observation)
    assert np.isfinite(pf.log_likelihood([[0, 1], [None, None]]))
    with pytest.raises(lt.DataError, match="step 1: the row is partly missing"):
        pf.log_likelihood([[0, 1], [0.5, None]])


def test_a_model_cannot_change_particles_while_scoring_them():
    with pytest.raises(lt.ModelError, match="step 0: the model's log_observation writes to"):
        changed(log_observation=lambda self, y, x, t: np.subtract(x, y, out=x)).filter([1.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lt.ParticleFilter(object()), "sample_initial"),
        (lambda: lt.ParticleFilter(Level), "an instance"),
        (lambda: changed(priorities=lambda self, x, weights: 0 * x).filter([3, 0]), "priorities"),
        (lambda: lt.ParticleFilter(Level(), 0), "n_particles"),
        (lambda: lt.ParticleFilter(Level(), 10**12), "limit"),
        (lambda: lt.ParticleFilter(Level(), resampling="best"), "systematic"),
        (lambda: lt.ParticleFilter(Level(), ess_threshold=500), "share"),
        (lambda: lt.ParticleFilter(Level(), rng=-1), "rng"),
        (lambda: lt.ParticleFilter(Level()).filter([0, np.inf]), "step 1.*infinite"),
        (lambda: lt.ParticleFilter(Level(), 10**6).smooth(np.zeros(10**4)), "limit"),
        (lambda: changed(log_transition=None).smooth([0]), r"log_transition\(x_next"),
        (lambda: changed(sample_observation=None).sample(1), "sample_observation"),
        (lambda: changed(parameters=None).parameters(), "parameters"),
        (lambda: changed(angles=[1]).filter([0]), "angles"),
        (lambda: changed(names=["a", "b"]).filter([0]), "names"),
        (lambda: changed(propose=lambda self, x, *rest: x).filter([0, 0]), "step 1.*pair"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(lt.LatensError, match=message):
        call()
