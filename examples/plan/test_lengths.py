import unittest

from lengths import metres


class TestLengths(unittest.TestCase):
    def test_metres(self):
        assert metres(3) == 3000
