import numpy as np
import pytest
import torch

from actdet.features.pooling import WARM_UP, Pooling

LIMIT = 0.15
ACTOR = np.append(np.zeros(15), 20)  # its own channel, which no scene has


def scene(seed):
    vectors = np.random.default_rng(seed).exponential(size=(4, 6, 8, 16)).astype(np.float32)
    return vectors * (np.arange(16) < 15)


def walk(seed, steps=24):
    """An actor who covers one place of 48, and goes through them in reading order."""
    maps = np.tile(scene(seed), (steps, 1, 1, 1, 1))
    for step in range(steps):
        maps[step, :, step // 8 % 6, step % 8] += ACTOR
    return maps


def pooled(maps, background, limit):
    pooling = Pooling(limit, background)
    return [*(x for pair in maps for x in pooling.add([pair])), *pooling.finish()]


def rows_of(maps, counts=None, background=None):
    results = list(pooled(zip(maps, counts or [1] * len(maps), strict=True), background, LIMIT))
    return np.vstack([np.hstack([result.actor, result.position]) for result in results])


def test_a_small_actor_fills_the_feature_from_the_first_step():
    rows = rows_of(walk(0))[::4]
    assert rows[:, 15].min() > 0.9 * 20  # the mean over the picture would be 20 / 48
    y, x = np.divmod(np.arange(24), 8)
    np.testing.assert_allclose(rows[:, 16], (y + 0.5) / 3 - 1, atol=0.01)
    np.testing.assert_allclose(rows[:, 17], (x + 0.5) / 4 - 1, atol=0.01)


def test_an_actor_who_lies_still_for_a_minute_is_not_lost():
    maps = walk(0)
    assert rows_of(maps, [1] * 23 + [100])[-1, 15] > 0.9 * 20


@pytest.mark.parametrize("before", [1, 5, 40])
def test_after_a_cut_the_rows_are_those_of_a_new_video(before):
    first, second = walk(0, before), walk(1)
    assert np.array_equal(rows_of([*first, *second]), np.vstack([rows_of(first), rows_of(second)]))


def test_a_camera_that_never_rests_gives_the_plain_mean():
    maps = np.array([np.roll(scene(0), step, axis=2) for step in range(20)])
    np.testing.assert_allclose(rows_of(maps)[:, :16], maps.mean(axis=(2, 3)).reshape(-1, 16), 1e-4)


def test_a_black_picture_gives_finite_rows():
    assert np.isfinite(rows_of(np.zeros((3, 4, 2, 2, 5), np.float32))).all()


@pytest.mark.parametrize("first", [[1] * WARM_UP, [3, 1, 9, 40] + [1] * (WARM_UP - 4)])
def test_a_repeated_map_counts_as_so_many_steps(first):
    maps, counts = walk(0), [*first, 1, 7, 1, 150, 2, 1, 1, 1]
    np.testing.assert_allclose(rows_of(maps, counts), rows_of(maps.repeat(counts, 0)), atol=2e-3)


@pytest.mark.parametrize("stop", [1, 9, 24, 25, 40])
def test_pooling_resumes_from_its_background_to_the_bit(stop):
    maps = [*walk(0), *walk(1)]
    background = list(pooled(((x, 1) for x in maps), None, LIMIT))[stop - 1].background
    assert np.array_equal(rows_of(maps[stop:], background=background), rows_of(maps)[4 * stop :])


@pytest.mark.parametrize("size", [2, 5, 16])
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_batches_and_tensors_give_what_single_arrays_give(size, kind):
    restless = [np.roll(scene(2), step, axis=2) for step in range(6)]
    maps = [*walk(0, 21), *walk(3, 3), *restless, *walk(1, 40)]
    counts = np.random.default_rng(0).choice([1, 1, 1, 4], len(maps)).tolist()
    pairs, pooling = [(kind(x), n) for x, n in zip(maps, counts, strict=True)], Pooling(LIMIT)
    found = [x for i in range(0, len(pairs), size) for x in pooling.add(pairs[i : i + size])]
    rows = np.vstack([np.hstack([x.actor, x.position]) for x in [*found, *pooling.finish()]])
    np.testing.assert_allclose(rows, rows_of(maps, counts), atol=0 if kind is np.asarray else 1e-3)
