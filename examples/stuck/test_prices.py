import unittest

import prices


class PricesTest(unittest.TestCase):
    def test_discounted(self):
        assert prices.discounted(2000, 15) == 1700

    def test_shipping(self):
        assert [prices.shipping(cents) for cents in (100, 4999, 5000, 9000)] == [490, 490, 0, 0]
