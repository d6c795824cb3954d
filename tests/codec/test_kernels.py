import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from codec_samples import codebook_for, decode, documents, pack, parts_of

from li_adapter import _native
from li_adapter.arrays import max_sim
from li_adapter.codec.blobs import staged_blob
from li_adapter.codec.centroids import Centroids, cluster
from li_adapter.codec.residuals import LEVELS
from li_adapter.parallel import Workers


@pytest.fixture(params=["scalar", "avx2", "avx512", "neon"])
def kernel(request):
    if request.param not in _native.kernels():
        pytest.skip(f"this CPU has no {request.param} kernel")
    usual = _native.active_kernel()
    _native.use_kernel(request.param)
    yield request.param
    _native.use_kernel(usual)


@pytest.fixture(
    scope="module",
    params=[(3, "compact", 0), (40, "balanced", 0), (96, "accurate", 4), (128, "compact", 0), (200, "accurate", 0)],
    ids=str,
)
def case(request):
    dim, preset, offset = request.param
    sample = documents(dim, offset=offset)
    codebook = codebook_for(sample, preset)
    rows = np.concatenate(documents(dim, seed=1, offset=offset))
    return codebook, sample[:12], pack(codebook, sample[:12]), [rows[:length] for length in (1, 31, 32, 33, 70)]


def test_reconstruction_matches_numpy(case, kernel):
    codebook, sample, blobs, _ = case
    for rows, blob in zip(sample, blobs, strict=True):
        found = _native.reconstruct(blob, rows.shape[1], codebook.native)
        np.testing.assert_allclose(found, decode(codebook, blob), atol=2e-6)


def test_exact_scores_match_numpy(case, kernel):
    codebook, _, blobs, queries = case
    for query in queries:
        expected = [max_sim(query, decode(codebook, blob)) for blob in blobs]
        np.testing.assert_allclose(_native.Query(query, codebook.native).score(blobs, True), expected, 1e-5, 1e-6)


def test_estimates_match_the_scalar_kernel_and_lie_near_the_exact_scores(case, kernel):
    codebook, _, blobs, queries = case
    found = [_native.Query(query, codebook.native).score(blobs, False) for query in queries]
    _native.use_kernel("scalar")
    for query, estimates in zip(queries, found, strict=True):
        scorer = _native.Query(query, codebook.native)
        np.testing.assert_allclose(estimates, scorer.score(blobs, False), rtol=1e-5, atol=1e-4)
        np.testing.assert_allclose(estimates, scorer.score(blobs, True), atol=0.005 * len(query))


def skimmed(codebook, blob, query, deviations, slack):
    """MaxSim over the tokens that so many standard deviations of residual would make some row's best."""
    centroid_parts, across, _ = parts_of(codebook, blob)
    usual_levels = np.abs(LEVELS[codebook.quantizer.widths - 1]).mean(axis=1).repeat(16)
    lift = deviations * np.linalg.norm(query @ codebook.quantizer.axes.T * usual_levels, axis=1)
    scores = centroid_parts @ query.T
    kept = (scores + across * lift + slack >= scores.max(axis=0)).any(axis=1)
    kept[scores.argmax(axis=0)] = True
    return max_sim(query, decode(codebook, blob)[kept])


def test_skimming_matches_numpy_and_never_raises_an_estimate(case, kernel):
    codebook, _, blobs, queries = case
    for query in queries:
        scorer = _native.Query(query, codebook.native)
        found, rounding = scorer.score(blobs, False, skim=True), 0.005 * len(query)
        assert (found <= scorer.score(blobs, False)).all()
        for blob, score in zip(blobs, found, strict=True):
            low, high = (skimmed(codebook, blob, query, 2, slack) for slack in (-0.005, 0.005))
            assert low - rounding <= score <= high + rounding


def test_skimming_leaves_tokens_out_and_errs_far_less_than_the_codec(kernel):
    sample = documents(128, words=3000)
    codebook = codebook_for(sample)
    blobs, queries = pack(codebook, sample), np.concatenate(documents(128, seed=1, words=3000))[:40, None]
    scorers = [_native.Query(query, codebook.native) for query in queries]
    whole, skims = (np.array([scorer.score(blobs, False, skim) for scorer in scorers]) for skim in (False, True))
    codec_error = np.abs(whole - [[max_sim(query, rows) for rows in sample] for query in queries]).mean()
    assert 0 < (whole - skims).mean() < codec_error / 5


def test_staged_rows_are_near_lossless_and_scored_exactly(case, kernel):
    codebook, sample, _, queries = case
    blobs = [staged_blob(rows) for rows in sample]
    stored = [_native.reconstruct(blob, sample[0].shape[1], None) for blob in blobs]
    np.testing.assert_allclose(np.concatenate(stored), np.concatenate(sample), atol=0.004)
    for query in queries:
        expected = [max_sim(query, rows) for rows in stored]
        np.testing.assert_allclose(_native.Query(query, codebook.native).score(blobs, False), expected, 1e-5, 1e-6)


def test_sums_cannot_overflow_at_the_largest_levels(kernel):
    sample = documents(256)
    codebook = codebook_for(sample, "accurate")
    blob = bytearray(pack(codebook, [sample[0][:1]])[0])
    blob[8:-16] = b"\xff" * len(blob[8:-16])
    axes = codebook.quantizer.axes
    every_axis_alike = (axes / np.square(axes).sum(axis=1, keepdims=True)).sum(axis=0, keepdims=True)
    for query in (every_axis_alike, -every_axis_alike):
        estimate = _native.Query(query, codebook.native).score([bytes(blob)], False)
        assert estimate[0] == pytest.approx(max_sim(query, decode(codebook, bytes(blob))), rel=0.03)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e9])
@pytest.mark.parametrize("dim", [48, 128, 200])
def test_sums_cannot_overflow_at_the_longest_centroids(kernel, dim, scale):
    signs = np.random.default_rng(0).choice(np.array([-63, 63], np.int8), (40, dim))
    signs[0], signs[1] = 63, -63
    centroids = Centroids(signs, signs[:1], np.array([40], np.uint32))
    assert centroids.assign((scale * signs).astype(np.float32)).tolist() == list(range(40))


def test_probing_matches_numpy_and_keeps_to_its_budget(case, kernel):
    codebook, _, _, queries = case
    scores = queries[-1] @ codebook.centroids.vectors.T
    expected = (scores - np.sort(scores, axis=1)[:, [-9]]).clip(min=0).sum(axis=0)
    scorer = _native.Query(queries[-1], codebook.native)
    indices, weights = scorer.probe(8, 1000, codebook.frequencies, 1e9, 0)
    np.testing.assert_allclose(np.bincount(indices, weights, len(expected)), expected, atol=0.03)
    half = codebook.frequencies[indices].sum() / 2
    kept, _ = scorer.probe(8, 1000, codebook.frequencies, half, 0)
    assert set(kept) < set(indices)
    assert 0.7 * half <= codebook.frequencies[kept].sum() <= 1.001 * half


def test_two_level_assignment_is_nearly_as_close_as_the_best():
    rows = np.concatenate(documents(32, count=500, words=3000))
    centroids = cluster(rows, 5000, 1, np.random.default_rng(0), Workers(2))
    scores = rows[:2000] @ centroids.vectors.T
    assert len(centroids.centres) > 50
    for labels, tolerance in (
        (centroids.native.assign(rows[:2000], 1000), 1e-4),
        (centroids.assign(rows[:2000]), 5e-3),
    ):
        assert (scores.max(axis=1) - scores[np.arange(2000), labels]).mean() < tolerance


def test_every_length_id_and_scale_in_a_blob_is_checked(case):
    codebook, sample, blobs, queries = case
    blob, rows = blobs[0], len(sample[0])
    first_id = len(blob) - 12 - 4 * rows
    damaged = {
        "header": blob[:5],
        "length": blob[:-1],
        "number of rows": blob[:4] + b"\xff\xff\xff\xff" + blob[8:],
        "another codebook": b"\x02" + blob[1:],
        "centroid": blob[:first_id] + len(codebook.centroids).to_bytes(2, "little") + blob[first_id + 2 :],
        "scale": blob[:-4] + np.float32("nan").tobytes(),
    }
    for cause, data in damaged.items():
        with pytest.raises(ValueError, match=cause):
            _native.Query(queries[0], codebook.native).score([data], False)
        with pytest.raises(ValueError, match=cause):
            _native.reconstruct(data, sample[0].shape[1], codebook.native)


def test_scoring_releases_the_gil():
    sample = documents(128)
    scorer, blobs = _native.Query(np.concatenate(sample)[:256], None), [staged_blob(rows) for rows in sample] * 40
    usual, finished = sys.getswitchinterval(), []
    sys.setswitchinterval(60)  # so that this thread runs again only if the other lets go by itself
    try:
        worker = threading.Thread(target=lambda: finished.append(scorer.score(blobs, True)))
        worker.start()
        ran_meanwhile = not finished
        worker.join()
    finally:
        sys.setswitchinterval(usual)
    assert ran_meanwhile


def test_the_environment_forces_a_kernel():
    def run(name):
        code = "import li_adapter; print(li_adapter._native.active_kernel())"
        environment = os.environ | {"LI_ADAPTER_KERNEL": name}
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)

    assert run("scalar").stdout == "scalar\n"
    assert "choose one of" in run("mmx").stderr
