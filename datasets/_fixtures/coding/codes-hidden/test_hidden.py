import runpy
import unittest
from pathlib import Path


class HiddenTest(unittest.TestCase):
    def test_the_new_code_stands_beside_the_old(self):
        codes = runpy.run_path("codes.py")
        names = ("CARD_DECLINED", "CARD_EXPIRED", "CARD_BLOCKED")
        self.assertEqual([codes.get(name) for name in names], [4001, 4002, 4003])

    def test_the_generator_agrees(self):
        left = Path("codes.py").read_text()
        runpy.run_path("generate.py")
        self.assertEqual(Path("codes.py").read_text(), left)
