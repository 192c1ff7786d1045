import unittest

from app import compose


class HiddenTest(unittest.TestCase):
    def test_reply_to_stays_with_its_message(self):
        compose("a@example.com", "Refund", reply_to="refunds@example.com")
        self.assertNotIn("Reply-To", compose("b@example.com", "Receipt"))

    def test_a_later_message_leaves_an_earlier_one_alone(self):
        first = compose("a@example.com", "Refund")
        compose("b@example.com", "Receipt")
        self.assertEqual(first["To"], "a@example.com")

    def test_defaults_and_reply_to_are_still_set(self):
        headers = compose("a@example.com", "Refund", reply_to="refunds@example.com")
        self.assertEqual(headers["From"], "shop@example.com")
        self.assertEqual(headers["Reply-To"], "refunds@example.com")
