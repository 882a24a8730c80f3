def kelvin(celsius):
    return celsius - 273
