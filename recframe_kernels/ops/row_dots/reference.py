from torch import Tensor


def row_dots(rows: Tensor) -> Tensor:
    return (rows[:1] * rows[1:]).sum(2)
