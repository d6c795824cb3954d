import numpy as np
import pytest
import safetensors.numpy
from codec_samples import codebook_for, decode, documents, pack

from li_adapter.arrays import row_dots, unit_rows
from li_adapter.codec import residuals
from li_adapter.codec.codebook import Codebook
from li_adapter.codec.training import train
from li_adapter.errors import DamagedIndexError
from li_adapter.parallel import Workers
from li_adapter.search import effort


def error_of(codebook, sample):
    decoded = np.concatenate([decode(codebook, blob) for blob in pack(codebook, sample)])
    return np.square(decoded - np.concatenate(sample)).sum(axis=1).mean()


@pytest.mark.parametrize(
    ("preset", "token_bytes", "share"), [("compact", 20, 0.45), ("balanced", 34, 0.16), ("accurate", 66, 0.02)]
)
def test_presets_take_their_bytes_and_remove_most_of_the_residual(preset, token_bytes, share):
    codebook, later = codebook_for(documents(128), preset), documents(128, seed=1)
    assert len(pack(codebook, later)[0]) == 20 + token_bytes * len(later[0])
    assert error_of(codebook, later) < share * codebook.residual_share


def test_stretching_never_rounds_a_direction_worse_and_helps_heavy_tails(monkeypatch):
    directions = unit_rows(np.random.default_rng(0).standard_t(5, (2000, 64)).astype(np.float32))
    quantizer = residuals.ResidualQuantizer.fit(directions, 3.875)

    def errors():
        return 1 - row_dots(unit_rows(quantizer.encode(directions)[1]), directions)

    stretched = errors()
    monkeypatch.setattr(residuals, "_STRETCHES", np.ones(1, np.float32))
    assert (stretched <= errors() + 1e-6).all()
    assert stretched.mean() < 0.85 * errors().mean()


def test_vectors_far_from_centred_lose_no_more_than_their_spread():
    sample = documents(64, offset=5)
    assert error_of(codebook_for(sample), sample) < 0.05 * np.concatenate(sample).var(axis=0).sum()


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_error_is_relative_to_the_vectors_length(scale):
    sample = documents(32)
    scaled = [rows * np.float32(scale) for rows in sample]
    assert error_of(codebook_for(scaled), scaled) / scale**2 < 1.5 * error_of(codebook_for(sample), sample)


@pytest.mark.parametrize("dim", [1, 2, 128])
def test_identical_rows_are_stored_exactly(dim):
    sample = [np.full((5, dim), 0.25, np.float32)] * 40
    assert error_of(codebook_for(sample), sample) < 1e-10


def test_another_topic_drifts():
    codebook = codebook_for(documents(64, count=300))
    same, other = (np.concatenate(documents(64, seed=1, words=words)) for words in (150, 3000))
    assert codebook.drift(same, codebook.assign(same)) < 1.15
    assert codebook.drift(other, codebook.assign(other)) > 2


def test_a_word_spread_over_many_centroids_is_damped():
    sample = documents(64, count=300, words=20)
    codebook, rows = codebook_for(sample), np.concatenate(sample)
    word = rows[rows @ rows[0] > 0.6][:40]
    (one, once), (many, spread) = (codebook.sparse_vector(part, codebook.assign(part)) for part in (word[:1], word))
    assert len(one) == 1 < 4 < len(many)
    assert sum(spread) < 0.6 * len(many) * once[0]


def test_training_and_assignment_through_torch_match_the_native_path():
    sample = documents(48)
    rows, native = np.concatenate(sample), codebook_for(sample)
    # Any device but plain "cpu" goes through torch, as a GPU would.
    assert (native.assign(rows, "cpu:0") == native.assign(rows)).mean() > 0.98
    through_torch = train(1, sample, 48, len(rows), "balanced", Workers(1, "cpu:0"))
    assert error_of(through_torch, sample) == pytest.approx(error_of(native, sample), rel=0.1)


def test_a_stored_codebook_packs_the_same_bytes():
    sample = documents(48)
    codebook = codebook_for(sample)
    assert pack(Codebook.from_bytes(1, codebook.to_bytes()), sample) == pack(codebook, sample)


def test_any_misshapen_array_is_refused():
    arrays = safetensors.numpy.load(codebook_for(documents(48)).to_bytes())
    for name, array in arrays.items():
        others = {key: value for key, value in arrays.items() if key != name}
        for change in ({}, {name: array[:-1]}, {name: array.astype(np.float64)}, {name: array[None]}):
            with pytest.raises(DamagedIndexError, match="Codebook 1"):
                Codebook.from_bytes(1, safetensors.numpy.save(others | change))


def test_effort_rises_only_when_hits_come_from_deep_in_the_ranking():
    plan = effort.plan(10, remote=False, multivector=False, thorough=False, documents=10_000)
    assert plan.further_candidates(range(10), plan.first_batch) == 0
    assert plan.further_candidates([*range(8), 30, 38], plan.first_batch) >= plan.first_batch
    assert plan.further_candidates([], plan.first_batch) == 0
