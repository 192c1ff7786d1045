from stock import qty


def reserve(item, wanted):
    return {"item": item, "qty": min(wanted, qty(item))}
