import numpy as np
import pytest
from keras import ops
from scipy import ndimage
from skimage import transform

from keras_ureg.geometry.filters import apply_separable, convolve_inside, enlarge, pool

SHAPES = [(8, 12), (4, 8, 12)]


def values(shape, channels=2):
    return np.random.default_rng(0).random((2, *shape, channels), np.float32)


@pytest.mark.parametrize("shape", SHAPES)
def test_pooling_matches_scikit_image(shape):
    expected = transform.downscale_local_mean(values(shape), (1, *[4] * len(shape), 1))
    np.testing.assert_allclose(pool(values(shape), 4), expected, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_enlarging_matches_scipy(shape):
    factors = (1, *[4] * len(shape), 1)
    expected = ndimage.zoom(values(shape), factors, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(ops.convert_to_numpy(enlarge(values(shape), 4)), expected, atol=1e-6)


@pytest.mark.parametrize(("size", "channels"), [(3, 2), (20, 2), (3, 9), (20, 9)])
def test_separable_matrices_act_each_on_its_own_axis(size, channels):
    given, rng = values((8, 12), channels), np.random.default_rng(1)
    rows, cols = rng.random((size, 8), np.float32), rng.random((size + 1, 12), np.float32)
    found = ops.convert_to_numpy(apply_separable(given, [rows, cols]))
    np.testing.assert_allclose(found, np.einsum("ir,jc,brck->bijk", rows, cols, given), rtol=1e-5)


@pytest.mark.parametrize("taps", [(0.1, 0.6, 0.3), (0.2,) * 5])
def test_convolving_inside_matches_scipy_and_is_zero_at_the_rim(taps):
    given, margin = values((8, 12)), len(taps) // 2
    expected, inside = np.zeros_like(given), np.s_[:, margin:-margin, margin:-margin]
    expected[inside] = ndimage.correlate(given, np.outer(taps, taps), axes=(1, 2))[inside]
    found = ops.convert_to_numpy(convolve_inside(given, taps))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_pooling_leaves_out_what_fills_no_block():
    given = values((9, 14))
    np.testing.assert_array_equal(pool(given, 4), pool(given[:, :8, :12], 4))
