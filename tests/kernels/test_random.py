import numpy as np
from scipy import stats

from manyarms.kernels.random import normals, substream, uniforms
from manyarms.protocols import Stream

ALPHA = 1e-4


def bin_pvalue(values):
    """A chi-square test whose outer bins lie in the ziggurat's tail."""
    edges = np.concatenate([[-np.inf], np.linspace(-4.2, 4.2, 85), [np.inf]])
    counts = np.histogram(values, edges)[0]
    return stats.chisquare(counts, np.diff(stats.norm.cdf(edges)) * values.size).pvalue


def test_normals_are_standard_normal_into_the_tails():
    values = normals(Stream(1, 0), 100_000, 40)
    assert bin_pvalue(values) > ALPHA
    assert bin_pvalue(np.clip(values, -3.654, 3.654)) < ALPHA  # planted bug: no tail


def test_neighbouring_draws_keys_and_substreams_are_uncorrelated():
    n, stream = 50_000, Stream(7, 0)
    base = normals(stream, n, 2)
    limit = stats.norm.isf(ALPHA) / np.sqrt(n)
    for other in (Stream(7, 1), Stream(8, 0), substream(stream, 1)):
        assert np.abs(base.T @ normals(other, n, 2) / n).max() < limit
    assert np.abs(base.T @ normals(stream, n, 2) / n).max() > limit  # planted bug: one stream


def test_a_draw_depends_only_on_its_key_and_number():
    assert np.array_equal(normals(Stream(3, 0), 9, 5)[4:], normals(Stream(3, 4), 5, 5))


def test_uniforms_are_uniform():
    values = uniforms(Stream(5, 0), 100_000)
    assert stats.kstest(values, "uniform").pvalue > ALPHA
    assert stats.kstest(values**1.05, "uniform").pvalue < ALPHA  # planted bug
