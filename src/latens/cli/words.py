"""`latens words train` and `latens words recognize`. They import what they need when they run."""

import os
import re
import unicodedata
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from latens.errors import DataError, LatensError, ModelFileError

app = typer.Typer(no_args_is_help=True, help="Learn single spoken words, and recognise them.")

_AUDIO = (".wav", ".flac")
_TAKE_NUMBER = re.compile(r"(?<=\D)[\s(-]*\d+\)?$|(?<=\d)[\s(-]+\d+\)?$")

Recordings = Annotated[
    list[Path],
    Argument(help="WAV or FLAC files with one word each, or folders to search for them."),
]


class Labels(StrEnum):
    AUTO = "auto"
    FOLDER = "folder"
    PREFIX = "prefix"


@app.command()
def train(
    recordings: Recordings,
    out: Annotated[Path, Option(help="Model file to write.")] = Path("words.json"),
    labels: Annotated[
        Labels,
        Option(
            help="Where a file's word is. folder: yes/1.wav. prefix: yes_anna_1.wav or yes1.wav. "
            "auto: folder if there are several, and otherwise prefix."
        ),
    ] = Labels.AUTO,
    seed: Annotated[int, Option(min=0, help="Seed of the varied copies of the recordings.")] = 0,
) -> None:
    """Learn words from recordings of them, and write a model."""
    from latens import catalog, speech
    from latens.cli import terminal

    files = _find(recordings)
    _protect(out, files)
    source = _choose_labels(files) if labels is Labels.AUTO else labels
    words = [_word_of(file, source) for file in files]
    counts = Counter(words)
    if len(counts) < 2:
        raise DataError(
            f"by {source}, every recording is of {words[0]!r}, and at least two words are needed; "
            "give each word a folder, or name the files as in yes_1.wav, and see --labels"
        )
    terminal.say(f"{len(files):,} recordings of {len(counts):,} words, with --labels {source}.")
    terminal.show_table(["word", "recordings"], [(w, f"{n:,}") for w, n in sorted(counts.items())])
    recognizer = speech.fit_words(files, words, seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    catalog.save(recognizer, out)
    terminal.say(f"Wrote {out}")


@app.command()
def recognize(
    model: Annotated[Path, Argument(help="A model file from `latens words train`.")],
    recordings: Recordings,
    out: Annotated[
        Path | None, Option(help="CSV file to write.", show_default="standard output")
    ] = None,
) -> None:
    """Write each recording's word, and the chance that it is right, as CSV."""
    import polars as pl

    from latens import catalog, speech
    from latens.cli.applying import write_table

    files = _find(recordings)
    if out is not None:
        _protect(out, [model, *files])
    recognizer = catalog.load(model)
    if not isinstance(recognizer, speech.WordRecognizer):
        raise ModelFileError(f"{model} is not a model of words; make one with `latens words train`")
    words, confidence = recognizer.recognize_with_confidence(files)
    table = {"file": [*map(_text, files)], "word": [*map(_text, words)]}
    write_table(pl.DataFrame({**table, "confidence": confidence.round(4)}), out)


def _find(given: list[Path]) -> list[Path]:
    """Files as they were given, and in order those under each folder, but for hidden ones."""
    from latens.cli import terminal

    def fail(error: OSError) -> None:
        raise error

    files, others = [], Counter[str]()
    for path in given:
        if not path.is_dir():
            path.stat()
            files.append(path)
            continue
        found, visited = [], set[str]()
        for folder, folders, names in os.walk(path, onerror=fail, followlinks=True):
            is_new = os.path.realpath(folder) not in visited
            visited.add(os.path.realpath(folder))
            folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
            found += [Path(folder, name) for name in names if is_new and not name.startswith(".")]
        audio = sorted(file for file in found if file.suffix.lower() in _AUDIO)
        if not audio:
            raise DataError(f"{path} holds no .wav or .flac files")
        files += audio
        others.update(
            file.suffix or file.name for file in found if file.suffix.lower() not in _AUDIO
        )
    if others:
        listed = ", ".join(f"{count:,} {kind}" for kind, count in others.most_common(5))
        terminal.warn(f"Left out files that are not .wav or .flac: {listed}.")
    return files


def _protect(out: Path, sources: list[Path]) -> None:
    from latens.cli.inputs import refuse_to_overwrite

    refuse_to_overwrite([out], *sources)
    # In `--out *.wav`, the first recording would be the output and not an input.
    if out.suffix.lower() in _AUDIO or out.is_dir():
        raise LatensError(f"--out {out} names a recording or a folder; give a file to write")


def _folder_of(file: Path) -> Path:
    return Path(os.path.abspath(file)).parent


def _choose_labels(files: list[Path]) -> Labels:
    folders = {_folder_of(file) for file in files}
    for inner in sorted(folders):
        for outer in folders.intersection(inner.parents):
            raise DataError(
                f"there are recordings both in {outer} and in {inner}, so the folders may not be "
                "words; move some, or give --labels folder or --labels prefix"
            )
    return Labels.FOLDER if len(folders) > 1 else Labels.PREFIX


def _word_of(file: Path, source: Labels) -> str:
    if source is Labels.FOLDER:
        word = _folder_of(file).name
    elif "_" in file.stem:
        word = file.stem.partition("_")[0]
    else:
        word = _TAKE_NUMBER.sub("", file.stem)
    if not word.strip():
        raise DataError(f"{file} has no {source} to take its word from")
    # File systems differ in how they store accents.
    return unicodedata.normalize("NFC", _text(word.strip()))


def _text(name: object) -> str:
    """File names may hold bytes that are not UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()
