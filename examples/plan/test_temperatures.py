import unittest

from temperatures import kelvin


class TestTemperatures(unittest.TestCase):
    def test_kelvin(self):
        assert kelvin(27) == 300
