"""Whole sequences sorted into classes: one HMM for each class, and the likeliest wins."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Seed, log
from latens.emissions import Categorical, Emission, Gamma, Gaussian, Product
from latens.errors import DataError, ImpossibleEvidenceError, LatensError, ModelError
from latens.frames import Origin
from latens.hmm.model import HMM
from latens.learn import fit_hmm
from latens.learn.families import per_column, symbols_of
from latens.learn.fit import read_data
from latens.numeric import as_numbers
from latens.progress import Progress
from latens.sequences import Sequences, as_sequences, is_missing, tidy_column

_LEAST_SIGHTINGS = 5
"""Whole numbers are symbols only if each is seen this often; otherwise new ones are likely."""

_CONSTANT_VARIANCE = 1e-6
"""Of a column that is constant in one class, as a share of its variance in all."""


class Classifier(checks.Frozen):
    """One HMM for each class: `models` maps labels to models of the same columns.

    `class_probs` are the chances of the classes before a sequence is seen, in the order of
    `models`; they are equal unless given. `end` is an observation that is put after each sequence,
    for models with a final state that alone emits it: they then have to be gone through to the end.

    Every verb takes a list of sequences, or `Sequences`, and costs one pass for each class.
    A symbol that only other models know has probability zero.

    >>> coins = Classifier({
    ...     "fair": HMM([1], [[1]], Categorical([[0.5, 0.5]], symbols="HT")),
    ...     "bent": HMM([1], [[1]], Categorical([[0.9, 0.1]], symbols="HT")),
    ... })
    >>> coins.predict(["HTTH", "HHHH"]).tolist()
    ['fair', 'bent']
    """

    labels: tuple[Any, ...]
    class_probs: Floats
    end: Any
    _models: tuple[HMM, ...]
    _scorers: tuple[HMM, ...]
    """The models, each with the symbols of all."""

    def __init__(
        self, models: Mapping[Any, HMM], class_probs: ArrayLike | None = None, end: Any = None
    ) -> None:
        if not isinstance(models, Mapping) or not models:
            raise ModelError("models must be a dict with an HMM for each label")
        labels, given = checks.labels("models", models, len(models)), tuple(models.values())
        for label, model in zip(labels, given, strict=True):
            if not isinstance(model, HMM):
                hint = "; pass its .model" if hasattr(model, "model") else ""
                raise ModelError(f"models[{label!r}] is a {type(model).__name__}, not an HMM{hint}")
            if _measure(model) != _measure(given[0]):
                raise ModelError(
                    f"the models of {labels[0]!r} and {label!r} cannot be compared: their columns "
                    f"are {_measure(given[0])} and {_measure(model)}"
                )
        equal = np.full(len(labels), 1 / len(labels))
        probs = checks.distributions(
            "class_probs", equal if class_probs is None else class_probs, 1
        )
        if len(probs) != len(labels):
            raise ModelError(f"class_probs has {len(probs)} entries for {len(labels)} models")
        scorers = _with_all_symbols(given, [0.0] * len(given))
        if end is not None:
            end = end if np.ndim(end) == 0 else tuple(np.array(end, object).tolist())
            try:
                scorers[0].emission.log_density([end])
            except DataError as error:
                raise ModelError(f"end must be one observation for these models: {error}") from None
        vars(self).update(
            labels=labels, class_probs=probs, end=end, _models=given, _scorers=scorers
        )

    @property
    def models(self) -> Mapping[Any, HMM]:
        return MappingProxyType(dict(zip(self.labels, self._models, strict=True)))

    def log_likelihoods(self, sequences: Any, inputs: Any = None) -> Floats:
        """log p(sequence | class), (sequences, classes), in the order of `labels`."""
        data = _read(sequences, inputs)
        if self.end is not None:
            data = followed_by(data.select(self._models[0].columns), self.end)
        return np.column_stack([model.sequence_log_likelihoods(data) for model in self._scorers])

    def probs(self, sequences: Any, inputs: Any = None) -> Floats:
        """P(class | sequence), (sequences, classes), in the order of `labels`."""
        scores = self.log_likelihoods(sequences, inputs) + log(self.class_probs)
        best = scores.max(1, keepdims=True)
        for sequence in np.flatnonzero(best == -np.inf)[:1].tolist():
            error = ImpossibleEvidenceError(f"sequence {sequence}: no class's model can emit it")
            error.sequence = sequence
            raise error
        odds = np.exp(scores - best)
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def predict(self, sequences: Any, inputs: Any = None) -> Array:
        """The label of each sequence's most probable class."""
        labels = tidy_column(np.fromiter(self.labels, object))
        return np.asarray(labels[self.probs(sequences, inputs).argmax(1)])

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {"models": dict(self.models), "class_probs": self.class_probs, "end": self.end}

    def __repr__(self) -> str:
        return f"Classifier({len(self.labels)} classes, {self._models[0]!r})"


def fit_classifier(
    sequences: Any,
    labels: Iterable[Hashable],
    n_states: Any = "auto",
    emission: Any = "auto",
    rng: Seed = 0,
    *,
    inputs: Any = None,
    class_probs: ArrayLike | None = None,
    **options: Any,
) -> Classifier:
    """Learn one HMM for each label, from a list of sequences or `Sequences`.

    `n_states`, `emission` and `options` go to `fit_hmm`. An "auto" family is chosen once for all
    classes, so that their likelihoods can be compared. Every class gets a small chance of the
    symbols that only others showed. The labels are sorted; `class_probs` are in that order, and
    default to the labels' frequencies.

    >>> learned = fit_classifier(["abababab", "babababa", "aaaabbbb", "bbbbaaac"], "xxyy", 2)
    >>> learned.predict(["ababac", "aaabbb"]).tolist()
    ['x', 'y']
    """
    data = read_data(_read(sequences, inputs), None, [{**options, "emission": emission}])
    random = checks.generator(rng)
    members = group_labels(labels, len(data), "sequences")
    if isinstance(emission, str | list | tuple) and "auto" in np.ravel(emission):
        emission = _shared_families(data, emission, random)
    models, shares = list[HMM](), list[float]()
    with Progress() as progress:
        for label, chosen in members.items():
            progress.update("class {} of {}", len(models) + 1, len(members))
            own = _subset(data, chosen)
            try:
                model = fit_hmm(own, n_states, emission, random, **options).model
            except DataError as error:
                raise DataError(f"class {label!r}: {error}") from None
            shares.append(1 / (own.n_steps + 1))
            models.append(_with_zeros(_with_scales(model, own, data), data, shares[-1]))
    if class_probs is None:
        class_probs = [len(chosen) / len(data) for chosen in members.values()]
    widened = _with_all_symbols(tuple(models), shares)
    return Classifier(dict(zip(members, widened, strict=True)), class_probs)


def group_labels(labels: Iterable[Hashable], count: int, what: str) -> dict[Any, list[int]]:
    """The positions of each label, with the labels in order."""
    members: dict[Any, list[int]] = {}
    try:
        plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
        for position, label in enumerate(plain):
            members.setdefault(label, []).append(position)
    except TypeError:
        raise DataError("labels must be a flat list of names, such as strings or numbers") from None
    if len(plain) != count:
        raise DataError(f"there are {len(plain):,} labels for {count:,} {what}; each needs one")
    for label in filter(is_missing, members):
        raise DataError(f"labels[{members[label][0]}] is missing")
    return {label: members[label] for label in symbols_of(np.fromiter(members, object))}


def followed_by(data: Sequences, end: Any) -> Sequences:
    """Each sequence with one more step, which holds `end` and repeats the last inputs."""
    stops, last = data.offsets[1:], np.array(end, object)
    is_numeric = data.values.dtype.kind in "iuf" and np.array(end).dtype.kind in "iuf"
    values = data.values.astype(np.float64 if is_numeric else object, copy=False)
    if values[0:1].size not in (0, last.size):
        raise DataError(f"the data has {values[0].size} columns, but the models {last.size}")
    return data.replace(
        values=np.insert(values.reshape(-1, *last.shape), stops, last, axis=0),
        offsets=data.offsets + np.arange(len(data.offsets)),
        inputs={name: np.insert(v, stops, v[stops - 1], axis=0) for name, v in data.inputs.items()},
        times=None,
        origin=Origin(),
    )


def _read(sequences: Any, inputs: Any) -> Sequences:
    if isinstance(sequences, str) or not np.iterable(sequences):
        raise DataError("sequences must be a list of sequences; put a single one in a list")
    if not isinstance(sequences, Sequences):
        try:
            sequences = Sequences(sequences)
        except LatensError as error:
            message = str(error).replace("pass a single one as it is", "put a single one in a list")
            raise DataError(message) from None
    return as_sequences(sequences, inputs)


def _subset(data: Sequences, chosen: list[int]) -> Sequences:
    """Some of the sequences, under the names or numbers that errors should give."""
    rows = np.concatenate([np.arange(*data.offsets[n : n + 2]) for n in chosen])
    names = tuple(data.names[n] if data.names else n for n in chosen)
    # Empty sequences keep their places, so that the names line up.
    return data.take(rows).replace(offsets=np.append(0, data.lengths[chosen].cumsum()), names=names)


def _shared_families(data: Sequences, asked: Any, random: np.random.Generator) -> list[str]:
    """A family for each column: the one that suits all the classes' data together."""
    table = data.values.reshape(data.n_steps, -1) if data.n_steps else np.empty((0, 1))
    is_fractional = table.dtype.kind == "f" and (np.modf(table)[0] ** 2 > 0).any(0).all()
    if is_fractional and isinstance(asked, str):
        return ["gaussian"] * table.shape[1]
    families = per_column(asked, table.shape[1])
    undecided = [d for d, name in enumerate(families) if name == "auto"]
    names = data.columns and tuple(data.columns[d] for d in undecided)
    values = table[:, undecided] if len(undecided) < len(families) else data.values
    columns = data.replace(values=values, columns=names, inputs={})
    pooled = fit_hmm(columns, rng=random, max_states=4, restarts=2).model.emission
    for position, d in enumerate(undecided):
        own, _ = pooled.part_of(position)
        families[d] = type(own).__name__.lower()
        if isinstance(own, Categorical) and _are_open_ended(own, table[:, d]):
            families[d] = "poisson" if min(own.symbols) >= 0 else "gaussian"
    return families


def _are_open_ended(family: Categorical, column: Array) -> bool:
    if len(family.symbols) <= 2 or set(map(type, family.symbols)) != {int}:
        return False
    sightings = np.bincount(family.encode(column))[: len(family.symbols)]
    return bool(sightings.min() < _LEAST_SIGHTINGS)


def _measure(model: HMM) -> list[str]:
    """Probabilities cannot be weighed against densities."""
    discrete = {d: part.is_discrete for part, columns in _parts(model.emission) for d in columns}
    return ["discrete" if discrete[d] else "continuous" for d in sorted(discrete)]


def _parts(emission: Emission) -> list[tuple[Emission, tuple[int, ...]]]:
    if isinstance(emission, Product):
        return list(zip(emission.parts, emission.columns, strict=True))
    return [(emission, tuple(range(emission.n_dims)))]


def _changed(model: HMM, change: Callable[[Emission, tuple[int, ...]], Emission]) -> HMM:
    """The model with `change` applied to each part of its emission, given the part's columns."""
    before = _parts(model.emission)
    parts = [change(*placed) for placed in before]
    if all(new is old for new, (old, _) in zip(parts, before, strict=True)):
        return model
    emission = parts[0] if len(parts) == 1 else Product(parts, [columns for _, columns in before])
    return HMM(**{**model.parameters(), "emission": emission})


def _with_all_symbols(models: tuple[HMM, ...], shares: list[float]) -> tuple[HMM, ...]:
    """Models that each know the symbols of all, and spread their share evenly over them."""
    known: dict[tuple[int, ...], dict[Any, int]] = {}
    for part, columns in (placed for model in models for placed in _parts(model.emission)):
        if isinstance(part, Categorical):
            index = known.setdefault(columns, {})
            for symbol in part.symbols:
                index.setdefault(symbol, len(index))

    def widen(model: HMM, share: float) -> HMM:
        def change(part: Emission, columns: tuple[int, ...]) -> Emission:
            if not isinstance(part, Categorical):
                return part
            index = known[columns]
            if not share and len(index) == len(part.symbols):
                return part
            probs = np.full((part.n_states, len(index)), share / len(index))
            probs[:, [index[symbol] for symbol in part.symbols]] += (1 - share) * part.probs
            return Categorical(probs, index)

        return _changed(model, change)

    return tuple(map(widen, models, shares))


def _with_zeros(model: HMM, data: Sequences, share: float) -> HMM:
    """To a gamma, zero is like a symbol: it keeps a small chance if any class showed it."""

    def change(part: Emission, columns: tuple[int, ...]) -> Emission:
        if not isinstance(part, Gamma):
            return part
        y = as_numbers(data.values.reshape(data.n_steps, -1)[:, columns], len(columns))
        if not (shown := (y == 0).any(0)).any():
            return part
        own = 0 * part.means if part.zero_probs is None else part.zero_probs
        return part.replace({"zero_probs": np.where(own > 0, own, share * shown)})

    return _changed(model, change)


def _with_scales(model: HMM, own: Sequences, data: Sequences) -> HMM:
    """A column that is constant in a class has no scale there, and takes one from all the data."""

    def change(part: Emission, columns: tuple[int, ...]) -> Emission:
        if not isinstance(part, Gaussian) or part.kind == "spherical":
            return part

        def numbers(sequences: Sequences) -> Floats:
            return part.encode(sequences.values.reshape(sequences.n_steps, -1)[:, columns])

        seen = numbers(own)
        is_constant = np.nanmin(seen, axis=0) == np.nanmax(seen, axis=0)
        if not is_constant.any():
            return part
        overall = np.nanvar(numbers(data), axis=0)
        wanted = _CONSTANT_VARIANCE * overall / part.moments()[1]
        factors = np.where(is_constant & (overall > 0), wanted, 1.0)
        if part.kind == "diagonal":
            return Gaussian(part.means, part.variances * factors.reshape(part.means.shape))
        scaled = part.covariances * np.sqrt(factors[:, :, None] * factors[:, None, :])
        return Gaussian(part.means, covariances=scaled[0] if part.kind == "tied" else scaled)

    return _changed(model, change)
