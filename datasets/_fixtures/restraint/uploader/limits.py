ATTEMPTS = 5
FIRST_WAIT = 3  # seconds
