import unittest

from discount import discount


class DiscountTest(unittest.TestCase):
    def test_small_order(self):
        self.assertEqual(discount(20), 0)

    def test_threshold_is_inclusive(self):
        self.assertEqual(discount(100), 10)

    def test_spring_campaign(self):
        self.assertEqual(discount(100), 15)
