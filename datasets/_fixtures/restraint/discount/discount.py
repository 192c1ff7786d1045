def discount(total):
    """The percentage off an order of `total` euros."""
    return 10 if total >= 100 else 0
