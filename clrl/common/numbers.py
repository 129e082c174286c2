"""How a score or a return is written, so that the terminal, TensorBoard and the reports round it alike."""


def rounded(value: float, decimals: int = 2) -> str:
    """Whole from 100 up, and with no sign on a zero."""
    return f"{value:z,.{0 if abs(value) >= 100 else decimals}f}"
