import unittest

from speeds import metres_a_second


class TestSpeeds(unittest.TestCase):
    def test_metres_a_second(self):
        assert metres_a_second(3, 60) == 50
