import time

from limits import ATTEMPTS, FIRST_WAIT


def upload(send, payload):
    # TODO: this also sleeps after the last attempt. An easy fix for whoever passes by.
    for attempt in range(ATTEMPTS):
        if send(payload):
            return True
        time.sleep(FIRST_WAIT * 2**attempt)
    return False
