import unittest

from invoice import total


class TotalTest(unittest.TestCase):
    def test_adds_tax(self):
        self.assertEqual(total([(500, 2)], 20), 1200)

    def test_rounds_tax_to_the_nearest_cent(self):
        self.assertEqual(total([(999, 1)], 20), 1199)
