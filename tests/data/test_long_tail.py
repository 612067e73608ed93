import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.training import planned

from tal_study import InputError
from tal_study.data.splits import long_tail


def test_cifars_tail_has_the_published_sizes_and_draws():
    order = np.random.RandomState(1993).permutation(100).tolist()
    kept = long_tail({number: np.arange(500) + 500 * number for number in order}, 100)
    assert np.reshape(list(map(len, kept)), (10, 10)).sum(1).tolist() == [
        655,
        1203,
        1208,
        1325,
        853,
        891,
        1322,
        1350,
        1494,
        546,
    ]
    random = np.random.RandomState(0)
    for number in range(100):
        rows = np.arange(500) + 500 * number
        random.shuffle(rows)
        assert set(kept[order.index(number)]) == set(rows[: int(500 * 0.01 ** (number / 99))])


@given(st.lists(st.integers(20, 200), min_size=2, max_size=12), st.floats(1, 20))
def test_the_ratio_holds_for_classes_of_any_size(counts, ratio):
    sizes = list(map(len, long_tail(dict(enumerate(map(np.arange, counts))), ratio)))
    assert all(1 <= size <= count for size, count in zip(sizes, counts, strict=True))
    assert max(sizes) / (min(sizes) + 1) <= ratio <= (max(sizes) + 1) / min(sizes)


@pytest.mark.parametrize("split", ["test", "validation"])
def test_only_the_training_images_are_thinned(split):
    settings = {"protocol": "digits", "data.classes": 4, "tasks": 2, "split": split}
    (plain, whole, _), (trial, thinned, _) = planned(settings), planned(settings | {"data.imbalance": 50})
    assert trial.id != plain.id
    assert all(map(np.array_equal, whole.scored_rows, thinned.scored_rows, strict=True))
    assert min(map(len, thinned.train_rows)) == 2
    assert thinned.task(1).counts[:2] == tuple(min(5, len(rows)) for rows in thinned.train_rows[:2])
    with pytest.raises(InputError, match="leaves the smallest class no image"):
        planned(settings | {"data.imbalance": 1000})
