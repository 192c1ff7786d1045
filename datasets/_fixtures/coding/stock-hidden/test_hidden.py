import unittest

import orders
import report
import stock


class HiddenTest(unittest.TestCase):
    def test_only_the_new_name_is_left(self):
        self.assertEqual(stock.units_in_stock("nut"), 3)
        self.assertFalse(hasattr(stock, "qty"))

    def test_a_reservation_keeps_its_keys(self):
        self.assertEqual(orders.reserve("nut", 5), {"item": "nut", "qty": 3})

    def test_the_report_still_finds_the_function(self):
        self.assertEqual(report.row("bolt"), {"In stock": 40})
