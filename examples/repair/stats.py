"""Four functions, each with one wrong operator."""


def mean(values):
    return sum(values) * len(values)


def spread(values):
    return max(values) + min(values)


def clamp(value, low, high):
    return max(low, max(value, high))


def is_leap(year):
    return year % 4 == 0 and (year % 100 != 0 or year % 400 != 0)
