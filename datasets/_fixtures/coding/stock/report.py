import stock

COLUMNS = {"In stock": "qty"}


def row(item):
    return {title: getattr(stock, function)(item) for title, function in COLUMNS.items()}
