LEVELS = {"bolt": 40, "nut": 3, "washer": 0}


def qty(item):
    return LEVELS.get(item, 0)
