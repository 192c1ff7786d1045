import subprocess
import sys
import unittest


def run(*flags):
    command = [sys.executable, "wordcount.py", "words.txt", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()


class HiddenTest(unittest.TestCase):
    def test_without_the_flag_nothing_changes(self):
        self.assertEqual(run(), (0, ["apple 2", "fig 2", "pear 3", "plum 1"]))

    def test_most_frequent_first_and_ties_in_alphabetical_order(self):
        self.assertEqual(run("--top", "2"), (0, ["pear 3", "apple 2"]))
        self.assertEqual(run("--top", "9"), (0, ["pear 3", "apple 2", "fig 2", "plum 1"]))

    def test_less_than_one_is_a_usage_error(self):
        self.assertEqual([run("--top=0"), run("--top=-1")], [(2, []), (2, [])])
