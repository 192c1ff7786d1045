import unittest

from invoice import tax, total


class HiddenTest(unittest.TestCase):
    def test_rounds_to_the_nearest_cent(self):
        self.assertEqual([tax(net, 20) for net in (0, 101, 104, 999)], [0, 20, 21, 200])

    def test_half_a_cent_goes_up(self):
        self.assertEqual([tax(net, 10) for net in (5, 15, 25, 45)], [1, 2, 3, 5])

    def test_tax_is_still_charged_once(self):
        self.assertEqual(total([(5, 1), (5, 1)], 10), 11)
