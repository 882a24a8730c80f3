def grams(kilograms):
    return kilograms * 100
