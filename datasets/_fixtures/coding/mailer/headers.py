from settings import DEFAULT_HEADERS


def with_defaults(extra):
    headers = DEFAULT_HEADERS
    headers.update(extra)
    return headers
