def metres(kilometres):
    return kilometres / 1000
