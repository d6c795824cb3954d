import numpy as np

from li_adapter.encoders import int8


def layer_with_outliers():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 256)).astype(np.float32)
    inputs[:, [3, 77]] *= 60
    weight = random.normal(size=(256, 64)).astype(np.float32)
    weight[[3, 77]] /= 20
    return inputs, weight


def rounded(values, axis):
    step = np.abs(values).max(axis=axis, keepdims=True) / 127
    return np.rint(values / step) * step


def test_outliers_cost_far_less_than_in_plain_int8():
    inputs, weight = layer_with_outliers()
    layer = int8.quantize(weight, inputs[:100])
    unseen = inputs[100:]
    rotated = ((unseen * layer.input_scales).reshape(-1, int8.BLOCK) @ int8.ROTATION).reshape(unseen.shape)
    ours = rounded(rotated, axis=1) @ layer.codes * layer.output_scales
    plain = rounded(unseen, axis=1) @ rounded(weight, axis=0)
    assert np.linalg.norm(ours - unseen @ weight) < np.linalg.norm(plain - unseen @ weight) / 5


def test_neighbouring_products_fit_16_bits():
    inputs, weight = layer_with_outliers()
    pairs = int8.quantize(weight, inputs).codes.astype(int).reshape(-1, 2, 64)
    worst = 255 * max(pairs.clip(min=0).sum(axis=1).max(), -pairs.clip(max=0).sum(axis=1).min())
    assert 30_000 < worst < 2**15


def test_dead_channels_stay_finite():
    layer = int8.quantize(np.zeros((32, 32), np.float32), np.zeros((4, 32), np.float32))
    assert np.isfinite(layer.input_scales).all()
    assert not layer.codes.any()
