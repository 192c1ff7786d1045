import unittest

from duration import parse


class ParseTest(unittest.TestCase):
    def test_one_unit(self):
        self.assertEqual(parse("45s"), 45)

    def test_two_units(self):
        self.assertEqual(parse("1h30m"), 5400)
