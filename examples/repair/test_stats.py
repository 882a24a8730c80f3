import unittest

import stats


class StatsTest(unittest.TestCase):
    def test_mean(self):
        assert stats.mean([1, 2, 6, 5]) == 3.5

    def test_spread(self):
        assert stats.spread([3, 10, 4]) == 7

    def test_clamp(self):
        assert [stats.clamp(value, 0, 10) for value in (-5, 5, 15)] == [0, 5, 10]

    def test_is_leap(self):
        assert [stats.is_leap(year) for year in (1900, 2000, 2023, 2024)] == [False, True, False, True]
