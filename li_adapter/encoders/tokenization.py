"""Turns texts into the windows of token ids that a model reads. Every runtime uses this code."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import AddedToken, BertWordPieceTokenizer, Encoding, Tokenizer, normalizers

from li_adapter.arrays import Ints
from li_adapter.encoders.files import ModelFiles, first_line
from li_adapter.errors import ModelError

_TEXTS_A_BATCH = 128  # tokenised on all cores, since one cannot keep a GPU busy


@dataclass(frozen=True)
class Format:
    """How a checkpoint writes its queries, or its documents."""

    prompt: str = ""
    marker: str = ""  # the start of the prompt, if training inserted it as one token
    skipped_words: Sequence[str] = ()  # their rows are not scored
    fill_length: int = 0  # shorter windows are filled to this length, and the fill is scored
    fill_token: str | None = None  # by default the mask token
    attend_to_fill: bool = False


@dataclass(frozen=True)
class Window:
    """One pass through the model."""

    ids: Ints
    attended: int  # how many of the first tokens the others attend to
    scored: NDArray[np.bool_]
    spans: Ints


@dataclass(frozen=True)
class Tokenized:
    windows: list[Window]
    truncated: bool
    unknown_share: float


@dataclass(frozen=True)
class _Frame:
    """A `Format` in token ids."""

    head: list[int]
    lead: str  # the prompt's plain text, which is tokenised with the user's because they may share a token
    tail: list[int]
    skipped: list[int]
    fill: list[int]  # as long as a filled window
    attend_to_fill: bool


class TextTokenizer:
    def __init__(self, files: ModelFiles, query: Format, document: Format, *, lowercase: bool = False) -> None:
        self._name = files.name
        self._settings = (files.read_json("special_tokens_map.json") or {}) | (
            files.read_json("tokenizer_config.json") or {}
        )
        self._tokenizer = _load(files, self._settings)
        if lowercase:
            steps = [normalizers.Lowercase(), self._tokenizer.normalizer]
            self._tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        self._unknown = self._special_id("unk")
        self.padding_id = self._special_id("pad") or 0
        for marker in (query.marker, document.marker):
            self._register(marker)
        self._query, self._document = self._frame(query), self._frame(document)
        # From here on "[SEP]" in a text is five characters, not a control token.
        self._tokenizer.encode_special_tokens = True

    def digest(self) -> str:
        """Covers what the tokens mean, not how a library stores it. Indexes hold it, so it cannot change."""
        vocabulary = sorted(self._tokenizer.get_vocab().items())
        frames = [
            [frame.head, frame.lead, frame.tail, frame.skipped, frame.fill, frame.attend_to_fill]
            for frame in (self._query, self._document)
        ]
        return hashlib.sha256(json.dumps([vocabulary, frames]).encode()).hexdigest()

    def shortest_document_length(self) -> int:
        """The length at which a window holds one token of the text."""
        frame = self._document
        return len(frame.head) + len(self._tokenizer.encode(frame.lead, add_special_tokens=False)) + len(frame.tail) + 1

    def fits(self, vocabulary_size: int, max_length: int) -> bool:
        """Whether a backbone has an embedding for every marker and word, and a position for all of a query's fill."""
        framing = [token for frame in (self._query, self._document) for token in frame.head + frame.tail + frame.fill]
        needed = max(self._tokenizer.get_vocab_size(with_added_tokens=False), max(framing, default=0) + 1)
        return needed <= vocabulary_size and len(self._query.fill) <= max_length

    def queries(self, texts: Sequence[str], length: int) -> list[Tokenized]:
        return list(self._tokenize(texts, self._query, length, split=True))

    def documents(self, texts: Sequence[str], length: int, *, split: bool) -> list[Tokenized]:
        return list(self._tokenize(texts, self._document, length, split=split))

    def _tokenize(self, texts: Sequence[str], frame: _Frame, length: int, *, split: bool) -> Iterator[Tokenized]:
        for batch in batched(texts, _TEXTS_A_BATCH, strict=False):
            # Lone surrogates, which the tokenizer rejects, become "?" and keep their place.
            written = [(frame.lead + text).encode(errors="replace").decode() for text in batch]
            for encoding in self._tokenizer.encode_batch(written, add_special_tokens=False):
                yield self._cut(encoding, frame, length, split=split)

    def _cut(self, encoding: Encoding, frame: _Frame, length: int, *, split: bool) -> Tokenized:
        offsets = np.array(encoding.offsets, np.int32).reshape(-1, 2) - len(frame.lead)
        lead_count = int(np.count_nonzero(offsets[:, 1] <= 0)) if frame.lead else 0
        head = frame.head + encoding.ids[:lead_count]
        ids, spans = encoding.ids[lead_count:], np.maximum(offsets[lead_count:], 0)
        room = length - len(head) - len(frame.tail)
        if split and len(ids) > room:
            word_starts = np.flatnonzero(np.diff(np.array(encoding.word_ids[lead_count:]))) + 1
            cuts = balanced_cuts(len(ids), room, word_starts)
        else:
            cuts = [0, min(len(ids), room)]
        windows = [self._window(frame, head, ids[start:end], spans[start:end]) for start, end in pairwise(cuts)]
        unknown = 0 if self._unknown is None else ids.count(self._unknown)
        return Tokenized(windows, cuts[-1] < len(ids), unknown / max(len(ids), 1))

    def _window(self, frame: _Frame, head: list[int], body: list[int], body_spans: Ints) -> Window:
        written = (head + body + frame.tail) or [self.padding_id]  # even a blank text has a row
        ids = np.array(written + frame.fill[len(written) :], np.int32)
        spans = np.zeros((len(ids), 2), np.int32)
        spans[len(head) : len(head) + len(body)] = body_spans
        scored = ~np.isin(ids, frame.skipped)
        scored[0] |= not scored.any()
        return Window(ids, len(ids) if frame.attend_to_fill else len(written), scored, spans)

    def _special_id(self, role: str) -> int | None:
        """Configs may leave out a token that has its usual name, such as [MASK] or <mask>."""
        named = self._settings.get(f"{role}_token")
        named = named["content"] if isinstance(named, dict) else named
        ids = map(self._tokenizer.token_to_id, [named] if named else [f"[{role.upper()}]", f"<{role}>"])
        return next((token for token in ids if token is not None), None)

    def _register(self, marker: str) -> None:
        """Keeps a marker such as [unused0] in one piece. One that the vocabulary lacks stays plain text."""
        for token in (marker, *marker.split()[:1]):
            if self._tokenizer.token_to_id(token) is not None:
                self._tokenizer.add_special_tokens([AddedToken(token, normalized=False, special=True)])
                return

    def _frame(self, written: Format) -> _Frame:
        template = self._tokenizer.encode("a")
        inside = [position for position, sequence in enumerate(template.sequence_ids) if sequence is not None]
        prompt = self._tokenizer.encode(written.prompt, add_special_tokens=False)
        added = self._tokenizer.get_added_tokens_decoder().keys() - {self._unknown}
        marked = max((position + 1 for position, token in enumerate(prompt.ids) if token in added), default=0)
        skipped = set(map(self._tokenizer.token_to_id, written.skipped_words))
        return _Frame(
            head=template.ids[: inside[0]] + prompt.ids[:marked],
            lead=written.prompt[prompt.offsets[marked - 1][1] if marked else 0 :],
            tail=template.ids[inside[-1] + 1 :],
            skipped=sorted(token for token in skipped if token is not None),
            fill=[self._fill_id(written.fill_token)] * written.fill_length if written.fill_length else [],
            attend_to_fill=written.attend_to_fill,
        )

    def _fill_id(self, token: str | None) -> int:
        choices = [self._tokenizer.token_to_id(token)] if token else map(self._special_id, ("mask", "eos"))
        for choice in choices:
            if choice is not None:
                return choice
        raise ModelError(f"{self._name} fills queries with a token that its tokenizer lacks. Use an intact checkpoint.")


def _load(files: ModelFiles, settings: dict[str, Any]) -> Tokenizer:
    path = files.get("tokenizer.json") or files.get("vocab.txt")
    if path is None:
        raise ModelError(f"{files.name} has no tokenizer.json or vocab.txt. Save its tokenizer with transformers.")
    try:
        if path.name == "vocab.txt":
            lowercase, strip_accents = settings.get("do_lower_case", True), settings.get("strip_accents")
            wordpiece = BertWordPieceTokenizer(str(path), lowercase=lowercase, strip_accents=strip_accents)
            tokenizer = Tokenizer.from_str(wordpiece.to_str())
        else:
            tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ModelError(f"Cannot read {path}: {first_line(error)}. Restore the file.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def balanced_cuts(count: int, room: int, word_starts: Ints) -> list[int]:
    """Bounds of windows of about equal size, each at most `room`. Only a word longer than that is cut."""
    cuts = [0]
    while (left := count - cuts[-1]) > room:
        start = cuts[-1]
        windows_left = -(-left // room)
        first, last = np.searchsorted(word_starts, [start, start + room], side="right")
        choices = word_starts[first:last]
        no_extra_window = choices[count - choices <= (windows_left - 1) * room]
        choices = no_extra_window if len(no_extra_window) else choices
        ideal = start + left / windows_left
        cuts.append(int(choices[np.abs(choices - ideal).argmin()]) if len(choices) else start + room)
    return [*cuts, count]
