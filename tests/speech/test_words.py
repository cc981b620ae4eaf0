import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import spectrogram
from voices import speak, write

import latens as lt
from latens.speech.audio import spectra
from latens.speech.features import features, read_utterance

# The same sounds in two orders, and words that end or begin a longer one.
WORDS = ["ai", "ia", "ou", "aiou", "eaieuoaieuoae"]


def record(folder, words, seed, rates=(8000,)):
    rng, paths = np.random.default_rng(seed), []
    for n, word in enumerate(words):
        rate = rates[n % len(rates)]
        paths.append(write(folder / f"{seed}-{n}.wav", speak(word, rng, rate), rate))
    return paths


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    paths = record(tmp_path_factory.mktemp("words"), WORDS * 3, 0, (8000, 16000, 11025))
    return lt.speech.fit_words(paths, WORDS * 3)


def test_new_recordings_are_recognised_and_survive_saving(recognizer, tmp_path):
    paths = record(tmp_path, WORDS * 3, 1)
    words, confidence = recognizer.recognize_with_confidence(paths)
    assert words == recognizer.recognize(map(str, paths)) == WORDS * 3
    assert confidence.min() > 0.8
    assert recognizer.recognize([]) == []
    assert_allclose(recognizer.probs(paths[:1]), recognizer.probs(paths)[:1], atol=1e-9)
    lt.save(recognizer, tmp_path / "words.json")
    assert np.array_equal(lt.load(tmp_path / "words.json").probs(paths), recognizer.probs(paths))


def test_one_example_of_each_word_and_a_seed(tmp_path):
    examples, fresh = record(tmp_path, WORDS[:3], 2), record(tmp_path, WORDS[:3] * 3, 3)
    first, again, other = (lt.speech.fit_words(examples, np.arange(3), rng) for rng in (0, 0, 1))
    assert first.recognize(fresh) == [0, 1, 2] * 3
    assert first.usual_score == again.usual_score != other.usual_score


def in_a_room(wave, rng):
    room = rng.normal(0, wave.std() / 8, len(wave) + 24000)
    room[14000 : 14000 + len(wave)] += wave
    room[2000:2020] = rng.uniform(-0.9, 0.9, 20)
    return np.pad(room, 3000)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "change"),
    [
        ("a.flac", 44100, "PCM_24", lambda wave, rng: wave * 1e-3),
        ("a.wav", 6000, "PCM_16", lambda wave, rng: wave),
        ("a.wav", 22050, "PCM_U8", lambda wave, rng: wave),
        ("a.wav", 8000, "FLOAT", lambda wave, rng: wave * 3e4 + 1e5),
        ("a.wav", 8000, "PCM_16", lambda wave, rng: np.pad(wave, 20000) + 0.3),
        ("a.wav", 16000, "PCM_16", lambda wave, rng: np.c_[0 * wave, wave, -wave]),
        ("a.wav", 8000, "PCM_16", in_a_room),
    ],
)
def test_recordings_as_users_make_them(recognizer, tmp_path, name, rate, subtype, change):
    rng = np.random.default_rng(4)
    for word in WORDS[:4]:
        path = write(tmp_path / name, change(speak(word, rng, rate), rng), rate, subtype)
        assert recognizer.recognize([path]) == [word]


def test_features_do_not_depend_on_rate_gain_or_offset(tmp_path):
    plain, other = (speak("ai", np.random.default_rng(0), rate) for rate in (8000, 44100))
    paths = write(tmp_path / "a.wav", plain), write(tmp_path / "b.wav", other / 9 + 0.2, 44100)
    first, second = (features(read_utterance(path)) for path in paths)
    assert np.std(first - second) < 0.02 * first.std(0).mean()


def test_features_are_still_those_of_saved_models(tmp_path):
    t = np.arange(2400) / 8000
    chirp = np.sin(2 * np.pi * (300 * t + 4000 * t * t)) * np.hanning(2400) / 2
    some = features(read_utterance(write(tmp_path / "a.wav", chirp)))[[5, 20]][:, [0, 3, 16, 31]]
    recorded = [[-55.305, -6.041, 3.092, -5.307], [-47.692, 9.158, -1.398, 2.369]]
    assert_allclose(some, recorded, atol=2e-3)


def test_spectra_agree_with_scipy():
    wave = np.random.default_rng(0).normal(size=4000)
    window = np.hamming(200)
    peer = spectrogram(np.pad(wave, 100), 1, window, noverlap=120, nfft=256, mode="complex")[2]
    assert_allclose(spectra(wave[None], 8000), abs(peer.T[:50]) ** 2 * (window**2).sum(), 0, 1e-9)


def test_the_word_is_cut_out_of_the_room(tmp_path):
    rng = np.random.default_rng(0)
    wave = speak("aiou", rng)
    found = read_utterance(write(tmp_path / "a.wav", in_a_room(wave, rng)))
    assert abs(len(found.power) - len(wave) / 80) < 10


def test_a_low_sound_that_fills_a_noisy_clip_is_not_mistaken_for_noise(tmp_path):
    t, rng = np.arange(5000), np.random.default_rng(0)
    hummed = np.sin(t * 0.2 + (t / 400) ** 2) * np.sin(np.pi * t / 5000) ** 0.5
    path = write(tmp_path / "a.wav", (hummed + rng.normal(size=5000)) / 9)
    assert len(read_utterance(path).power) > 50


@pytest.mark.parametrize("n_samples", [3, 90, 500])
def test_very_short_clips(recognizer, tmp_path, n_samples):
    rng = np.random.default_rng(0)
    short = write(tmp_path / "a.wav", speak("ai", rng)[900 : 900 + n_samples])
    assert_allclose(recognizer.probs([short]).sum(), 1)
    assert np.isfinite(
        recognizer.classifier.log_likelihoods([features(read_utterance(short))])
    ).all()
    paths = [short, write(tmp_path / "b.wav", speak("ou", rng))]
    assert lt.speech.fit_words(paths, "ab").recognize(paths) == ["a", "b"]


def test_confidence_falls_between_two_words(recognizer, tmp_path):
    def confidence(share):
        ai, ia = (speak(word, np.random.default_rng(5)) for word in ("ai", "ia"))
        path = write(tmp_path / "a.wav", share * ai + (1 - share) * ia)
        return recognizer.recognize_with_confidence([path])[1][0]

    assert confidence(0.5) < 0.9 < min(confidence(0), confidence(1))


def cut_short(path, suffix):
    whole = write(path.with_suffix(suffix), speak("aiou", np.random.default_rng(0))).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: write(path, np.empty(0)), "no samples"),
        (lambda path: path.write_text("word,file\n" * 9), "not WAV or FLAC"),
        (lambda path: cut_short(path, ".wav"), "cut short"),
        (lambda path: cut_short(path, ".flac"), "damaged"),
        (lambda path: write(path, np.full(4000, 0.2)), "is silent"),
        (lambda path: write(path, np.resize(np.int16([0, 1, -1, 1]), 999)), "is silent"),
        (lambda path: write(path, np.random.default_rng(0).normal(0, 0.01, 9000)), "steady noise"),
        (lambda path: write(path, [0.1, np.nan], subtype="FLOAT"), "NaN"),
        (lambda path: write(path, np.zeros(61 * 8000)), "limit is 60 s"),
        (lambda path: write(path, np.sin(np.arange(11 * 8000)) / 2), "one word is 10 s"),
        (lambda path: write(path, np.sin(np.arange(99)) / 2, 100), "100 samples a second"),
    ],
)
def test_bad_files_are_named(recognizer, tmp_path, make, words):
    make(path := tmp_path / "bad.wav")
    for call in (recognizer.recognize, lambda paths: lt.speech.fit_words(paths, ["a"])):
        with pytest.raises(lt.DataError, match=rf"bad\.wav.*{words}"):
            call([path])


def test_a_wav_file_from_a_pipe_has_no_true_size(recognizer, tmp_path):
    (path,) = record(tmp_path, ["ou"], 0)
    whole = bytearray(path.read_bytes())
    whole[4:8] = whole[40:44] = b"\xff" * 4
    path.write_bytes(whole)
    assert recognizer.recognize([path]) == ["ou"]


def test_bad_arguments(recognizer):
    with pytest.raises(lt.DataError, match="put a single one in a list"):
        recognizer.recognize("a.wav")
    with pytest.raises(lt.DataError, match=r"wav_paths\[0\] is a ndarray"):
        recognizer.recognize([np.zeros(9)])
    with pytest.raises(FileNotFoundError, match=r"absent\.wav"):
        recognizer.recognize(["absent.wav"])
    with pytest.raises(lt.DataError, match="1 labels for 2 files"):
        lt.speech.fit_words(["a.wav", "b.wav"], ["a"])
    with pytest.raises(lt.DataError, match="no files"):
        lt.speech.fit_words([], [])
