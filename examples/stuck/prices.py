"""One wrong operator, which a search finds, and one wrong number, which takes a person."""


def discounted(cents, percent):
    return cents + cents * percent // 100


def shipping(cents):
    return 0 if cents >= 9000 else 490
