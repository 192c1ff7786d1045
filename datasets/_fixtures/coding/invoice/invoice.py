"""Invoice arithmetic. Every amount is a whole number of cents, and never negative."""


def tax(net, percent):
    return int(net * percent / 100)


def total(lines, percent):
    """`lines` holds (unit price, quantity) pairs. Tax is charged once, on their sum."""
    net = sum(price * quantity for price, quantity in lines)
    return net + tax(net, percent)
