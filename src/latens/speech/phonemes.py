"""Words written down as stochastic automata whose outputs are phonemes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Seed
from latens.classify import Classifier
from latens.emissions import Categorical
from latens.errors import ModelError
from latens.hmm.model import HMM

END = "#"
"""What a word's last state emits, for ever, once the word is over."""

Pronunciations = str | Sequence[str] | Mapping[str, float]

_MOST_PHONEMES = 1000
_LONGEST_WALK = 1 << 20


def word_model(
    pronunciations: Pronunciations,
    *,
    stay: float = 0.0,
    noise: float = 0.0,
    phonemes: Iterable[str] = (),
) -> HMM:
    """The automaton that says a word in any of these ways, and then emits `END`.

    A pronunciation is phonemes with spaces between them. Give one, a list of equally likely ones,
    or a dict of their probabilities. Each phoneme is repeated with probability `stay`, and with
    probability `noise` it is replaced by a draw from the word's own and `phonemes`.

    >>> tomato = word_model({"T AH M EY T OW": 0.7, "T AH M AA T OW": 0.3})
    >>> round(float(np.exp(tomato.log_likelihood("T AH M AA T OW #".split()))), 3)
    0.3
    """
    for name, chance in (("stay", stay), ("noise", noise)):
        if checks.non_negative(name, chance) >= 1:
            raise ModelError(f"{name} must be less than 1, not {chance!r}")
    ways = _ways(pronunciations)
    # One state for each distinct beginning, so that pronunciations part where they differ.
    mass: dict[tuple[str, ...], float] = {}
    for way, chance in ways.items():
        for length in range(1, len(way) + 1):
            mass[way[:length]] = mass.get(way[:length], 0.0) + chance
    state = {prefix: n for n, prefix in enumerate(mass)}
    others = phonemes.split() if isinstance(phonemes, str) else phonemes
    symbols = sorted({*(prefix[-1] for prefix in mass), *others} - {END})
    initial, moves = np.zeros(len(mass) + 1), stay * np.eye(len(mass) + 1)
    probs = np.zeros((len(mass) + 1, len(symbols) + 1))
    probs[:-1, :-1] = noise / len(symbols)
    for prefix, n in state.items():
        if before := prefix[:-1]:
            moves[state[before], n] = (1 - stay) * mass[prefix] / mass[before]
        else:
            initial[n] = mass[prefix]
        moves[n, -1] = (1 - stay) * ways.get(prefix, 0.0) / mass[prefix]
        probs[n, symbols.index(prefix[-1])] += 1 - noise
    moves[-1, -1] = probs[-1, -1] = 1
    names = [*map(" ".join, mass), END]
    return HMM(initial, moves, Categorical(probs, [*symbols, END]), names)


def say(model: HMM, rng: Seed = None) -> list[Any]:
    """Draw one pronunciation: what a model emits before its first `END`.

    >>> say(word_model("T UW"))
    ['T', 'UW']
    """
    if not isinstance(model, HMM) or END not in getattr(model.emission, "symbols", ()):
        raise ModelError(f"model must be an HMM that can emit {END!r}, as word_model makes")
    random = checks.generator(rng)
    emitted: list[Any] = []
    while len(emitted) < _LONGEST_WALK:
        walk = model.sample(max(64, len(emitted)), random)
        emitted += walk.observations.tolist()
        if END in emitted:
            return emitted[: emitted.index(END)]
        # Starting afresh would favour short pronunciations.
        onward = model.transition.T @ np.eye(model.n_states)[walk.states[-1]]
        model = HMM(**{**model.parameters(), "initial": onward})
    raise ModelError(f"the model did not emit {END!r} in {_LONGEST_WALK:,} steps")


def lexicon(
    words: Mapping[Any, Pronunciations], *, stay: float = 0.0, noise: float = 0.0
) -> Classifier:
    """A classifier of lists of phonemes, with a `word_model` for each word.

    >>> known = lexicon({"to": "T UW", "tool": "T UW L"})
    >>> known.predict([["T", "UW"], ["T", "UW", "L"]]).tolist()
    ['to', 'tool']
    """
    if not isinstance(words, Mapping):
        raise ModelError("words must be a dict with the pronunciations of each word")
    phonemes = {phoneme for own in words.values() for way in _ways(own) for phoneme in way}
    models = {
        word: word_model(own, stay=stay, noise=noise, phonemes=phonemes)
        for word, own in words.items()
    }
    return Classifier(models, end=END)


def _ways(pronunciations: Pronunciations) -> dict[tuple[str, ...], float]:
    is_one = isinstance(pronunciations, str) or not np.iterable(pronunciations)
    texts = [pronunciations] if is_one else list(pronunciations)
    if not texts:
        raise ModelError("a word needs at least one pronunciation")
    chances = [1 / len(texts)] * len(texts)
    if isinstance(pronunciations, Mapping):
        given = list(pronunciations.values())
        chances = checks.distributions("the list of probabilities", given, 1).tolist()
    ways: dict[tuple[str, ...], float] = {}
    for text, chance in zip(texts, chances, strict=True):
        if not isinstance(text, str) or not (way := tuple(text.split())) or END in way:
            raise ModelError(
                f"a pronunciation is phonemes other than {END!r} with spaces between them, such "
                f"as 'T UW', not {text!r}"
            )
        if chance > 0:
            ways[way] = ways.get(way, 0.0) + chance
    if (count := sum(map(len, ways))) > _MOST_PHONEMES:
        raise ModelError(f"a word has {count:,} phonemes in all; the limit is {_MOST_PHONEMES:,}")
    return ways
