"""Single spoken words: one HMM for each word, and the likeliest wins."""

from latens.speech.phonemes import END, lexicon, say, word_model
from latens.speech.words import WordRecognizer, fit_words

__all__ = ["END", "WordRecognizer", "fit_words", "lexicon", "say", "word_model"]
