import unittest

from lengths import metres
from weights import grams


class TestConversions(unittest.TestCase):
    def test_nothing_stays_nothing(self):
        assert metres(0) == grams(0) == 0
