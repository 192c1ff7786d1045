def fee(grams):
    """In cents: 400 up to and including 1 kg, and 900 above. The weight must be positive."""
    if grams <= 0:
        raise ValueError("the weight must be positive")
    return 400 if grams <= 1000 else 900
