DEFAULT_HEADERS = {"From": "shop@example.com", "X-Mailer": "shop"}
