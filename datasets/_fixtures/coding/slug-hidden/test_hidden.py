import unittest

from slug import slugify


class HiddenTest(unittest.TestCase):
    def test_the_first_request_still_holds(self):
        self.assertEqual(slugify("  Tides & Times: 2nd_edition! "), "tides-times-2nd-edition")
        self.assertEqual(slugify("?!"), "")

    def test_there_is_no_limit_by_default(self):
        self.assertEqual(slugify("a" * 500), "a" * 500)

    def test_a_long_slug_is_cut_and_never_ends_in_a_hyphen(self):
        slugs = [slugify("High tide today", max_length=length) for length in (4, 5, 7, 99)]
        self.assertEqual(slugs, ["high", "high", "high-ti", "high-tide-today"])
