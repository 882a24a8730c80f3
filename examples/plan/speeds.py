from lengths import metres


def metres_a_second(kilometres, seconds):
    return metres(kilometres) * seconds
